"""Three strategies race to qualify one lead. The first to pass every check is paid, and the rest stop."""

from runyard import Client

LEAD = {"email": "cto@example.com", "company": "Example Freight", "companySize": 320, "role": "CTO"}
STRATEGIES = {
    "problem": "Lead with a problem that the reader has.",
    "numbers": "Lead with what the reader would save.",
    "question": "Lead with one sharp question.",
}
OUTCOME = {
    "name": "qualified_lead",
    "description": "A first message that names the company and asks for a call.",
    "payoutAmount": 100,
    "maxAttempts": 2,
    "successCriteria": [
        {"validator": "validateField", "params": {"path": "lead.companySize", "min": 50}},
        {"validator": "validateMessageLength", "params": {"minWords": 10, "maxWords": 120}},
        {"validator": "validateContains", "params": {"all": [LEAD["company"], "call"]}},
    ],
    "failureReasons": ["Flattery", "Claims that cannot be checked"],
}


def contestant(name: str, strategy: str) -> dict[str, object]:
    return {
        "prompt": "Write to the {{role}} of {{company}} about our route planner.",
        "lead": LEAD,
        "outcome": OUTCOME,
        "provider": "anthropic",
        "model": "claude-sonnet-5-5",
        "agent": {"id": name, "strategyDescription": strategy, "maxTokens": 500},
    }


def main() -> None:
    with Client() as yard:
        race = yard.race([contestant(*entry) for entry in STRATEGIES.items()], usd=0.10).result()
    for result in race.results:
        print(
            f"{result.agent_id}: {result.kill_reason}, {result.tokens_spent} tokens, paid {result.payout:g}"
        )
        if result.error:
            print(f"  {result.error}")
    print(race.winner.text if race.winner else "Nobody qualified the lead.")


if __name__ == "__main__":
    main()
