"""Skills: `skills/*/SKILL.md` in a run's `agentDir`."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from posixpath import basename

from pydantic import PrivateAttr

from runyard_shared.errors import ConfigurationError, RunyardError, unknown_name
from runyard_shared.wire.plain import scrub
from runyard_shared.wire.spec import AgentConfig
from runyard_workers.workspace.disk import Disk
from runyard_workers.workspace.front_matter import read_markdown

MAX_SKILLS = 200
MAX_DESCRIPTION_CHARACTERS = 2000


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    disk: Disk
    folder: str
    description: str = ""
    body: str = ""
    problem: str | None = None
    """It matters only to a run that chooses this skill."""


class _SkilledAgent(AgentConfig):
    """Hooks are given only the agent, so it carries the skills that its `skills` stand for."""

    _chosen: dict[str, Skill] = PrivateAttr(default_factory=dict)


def find_skills(disk: Disk) -> list[Skill]:
    """It blocks."""
    if disk.kind("skills") != "folder":
        return []
    return [
        _read_skill(disk, folder.removesuffix("/"), path)
        for folder in sorted(disk.list("skills", recursive=False))
        if folder.endswith("/")
        for path in disk.list(folder.removesuffix("/"), recursive=False)
        if basename(path).lower() == "skill.md"
    ]


def with_skills(agent: AgentConfig, known: Sequence[Skill] | None) -> AgentConfig:
    """`known` is None for a run without an `agentDir`."""
    if not agent.skills:
        return agent
    chosen: dict[str, Skill] = {}
    for pattern in agent.skills:
        for skill in _matching(pattern, known):
            if skill.problem:
                raise ConfigurationError(skill.problem)
            if (other := chosen.setdefault(skill.name, skill)) is not skill:
                raise ConfigurationError(
                    f"{other.folder} and {skill.folder} both hold a skill named {skill.name!r}. Rename one."
                )
    if len(chosen) > MAX_SKILLS:
        raise ConfigurationError(f"agent.skills chooses {len(chosen)} skills. Choose at most {MAX_SKILLS}.")
    skilled = _SkilledAgent.model_construct(agent.model_fields_set, **dict(agent))
    skilled._chosen = chosen
    return skilled


def skills_of(agent: AgentConfig) -> dict[str, Skill]:
    return agent._chosen if type(agent) is _SkilledAgent else {}


def with_catalogue(prompt: str, agent: AgentConfig) -> str:
    if not (skills := skills_of(agent)):
        return prompt
    lines = [
        "You have these skills. When one fits the task, call load_skill with its name and follow it.",
        *(f"- {skill.name}: {skill.description}" for skill in skills.values()),
    ]
    return "\n\n".join(part for part in (prompt, "\n".join(lines)) if part)


def _matching(pattern: str, known: Sequence[Skill] | None) -> list[Skill]:
    skills = known or ()
    found = [skill for skill in skills if skill.name == pattern or fnmatchcase(skill.name, pattern)]
    found = found or [skill for skill in skills if basename(skill.folder) == pattern]
    if not found and not any(mark in pattern for mark in "*?["):
        hint = " Skills are read from agentDir, and the run has none." if known is None else ""
        raise ConfigurationError(unknown_name("skill", pattern, {skill.name for skill in skills}) + hint)
    return found


def _read_skill(disk: Disk, folder: str, path: str) -> Skill:
    try:
        fields, body = read_markdown(disk.read(path), path)
    except RunyardError as error:
        return Skill(basename(folder), disk, folder, problem=str(error))
    name, description = scrub(fields.get("name") or basename(folder)), scrub(fields.get("description", ""))
    problem = None
    if not description:
        problem = (
            f"{path} has no description. Start the file with a line of ---, then `name: ...` and "
            "`description: ...`, then --- again."
        )
    elif len(description) > MAX_DESCRIPTION_CHARACTERS:
        problem = f"The description in {path} is over {MAX_DESCRIPTION_CHARACTERS:,} characters. Shorten it."
    return Skill(name, disk, folder, description, body, problem)
