"""Skills and prompt templates."""

import os

import pytest

from runyard_workers import Runtime, run_agent
from runyard_workers.mock import Reply, ToolUse
from tests.support.runs import spec

SKILL = "---\nname: refunds\ndescription: Refund a café order\n---\n# Steps\n\n---\nAsk first.\n"


@pytest.fixture
def save(tmp_path):
    os.environ["RUNYARD_WORKSPACE_ROOT"] = str(tmp_path)

    def save(path, content):
        file = tmp_path / "agent" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())

    save("skills/money/SKILL.md", SKILL)
    save("skills/broken/SKILL.md", "No front matter.")
    save("skills/greet/SKILL.md", "---\ndescription: Say hello\n---\nWave.")
    return save


def skilled(*skills, **fields):
    return spec(agent={"systemPrompt": "Be kind.", "skills": skills}, **{"agentDir": "agent", **fields})


def loading(*arguments):
    return [Reply(tool_calls=[ToolUse("load_skill", one) for one in arguments]), Reply("done")]


async def test_only_chosen_skills_are_listed_and_loaded(provider, save):
    class Signed(Runtime):
        def enrich_prompt(self, config):
            return f"{super().enrich_prompt(config)}\nSigned."

    save("skills/money/rates.md", "5%")
    files = [{"name": "refunds", "file": file} for file in ("rates.md", "../greet/SKILL.md")]
    provider.script = loading({"name": "refunds"}, {"name": "greet"}, *files)
    assert (await run_agent(skilled("ref*"), Signed())).ok
    first, second = provider.calls
    assert first.tools == ["load_skill"]
    assert first.system.startswith("Be kind.\n\n")
    assert first.system.splitlines()[3:] == ["- refunds: Refund a café order", "Signed."]
    body, unchosen, rates, escape = second.tool_results
    assert (body, rates) == ("# Steps\n\n---\nAsk first.", "5%")
    assert ("Unknown skill" in unchosen, "outside" in escape) == (True, True)


@pytest.mark.parametrize(
    ("content", "description"),
    [
        (SKILL.replace("\n", "\r\n").encode("utf-8-sig"), "Refund a café order"),
        (SKILL.encode("utf-16"), "Refund a café order"),
        (
            "\n--- \nName: refunds\nDescription: Use when: asked\n  twice\n---\nAsk first.",
            "Use when: asked twice",
        ),
        ("---\nname: 'refunds'\ndescription: >\n  One\n  two\ntags: [a]\n---\nAsk first.", "One two"),
    ],
    ids=["windows", "utf-16", "not-yaml", "folded"],
)
async def test_a_skill_is_read_as_people_save_it(provider, save, content, description):
    save("skills/money/SKILL.md", content)
    provider.script = loading({"name": "refunds"})
    await run_agent(skilled("refunds"))
    assert provider.calls[0].system.endswith(f"- refunds: {description}")
    assert provider.calls[1].tool_results[0].endswith("Ask first.")


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (skilled("refund"), "Known: broken, greet, refunds."),
        (skilled("*"), "skills/broken/SKILL.md has no description"),
        (skilled("refunds", agentDir=None), "the run has none"),
        (skilled("refunds", agentDir=".."), "outside"),
        (skilled("refunds", agentDir="mistyped"), "not a folder"),
    ],
)
async def test_a_skill_that_cannot_be_had_ends_the_run_before_any_call(provider, save, run, cause):
    result = await run_agent(run)
    assert (result.kill_reason, cause in result.error, provider.calls) == ("error", True, [])


@pytest.mark.parametrize(
    ("prompt", "sent"),
    [
        (
            "/mail to {{who}}\n\\1 $ARGUMENTS",
            "Acme {{args}}: to Bo\n\\1 $ARGUMENTS | to Bo\n\\1 $ARGUMENTS {{x}}",
        ),
        ("/plain and more", "Be brief.\n\nand more"),
        ("/plain", "Be brief."),
        ("/absent {{who}}", "/absent Bo"),
        ("/plain/../plain x", "/plain/../plain x"),
        ("Try /plain", "Try /plain"),
    ],
)
async def test_a_prompt_that_names_a_template_is_expanded(provider, save, prompt, sent):
    save(
        "prompts/mail.md", "---\r\ndescription: Mail\r\n---\r\n{{company}}: {{ args }} | $ARGUMENTS {{x}}\r\n"
    )
    save("prompts/plain.md", "Be brief.".encode("utf-16"))
    await run_agent(spec(prompt, agentDir="agent", input={"who": "Bo"}, lead={"company": "Acme {{args}}"}))
    assert provider.calls[0].prompt.partition("\n\nInput:")[0] == sent


async def test_an_agent_dir_needs_a_root_only_when_it_is_used(provider):
    assert (await run_agent(skilled())).ok
    assert "--workspace-root" in (await run_agent(skilled("refunds"))).error
