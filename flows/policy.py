"""simulator → DQN → unseen episodes → policy"""

from datetime import datetime

from nightmill.flows.existing import project_flow
from nightmill.lib.store.releases import Outcome
from nightmill.tasks.attempts import attempted
from nightmill.tasks.request import Request


@project_flow
@attempted
def policy(
    config: str | None = None,
    overrides: list[str] | None = None,
    as_of: datetime | None = None,
    force: bool = False,
    trial: bool = False,
) -> Outcome:
    """Train a DQN in simulation, and release it if it beats the policy in service."""
    from nightmill.tasks.turn import opened

    with opened("policy", Request(config, overrides, as_of, force, trial)) as turn:
        if turn.unchanged:
            return turn.skip()
        from nightmill.tasks.policy import discard_checkpoints, evaluate_policy, train_policy

        train_policy(turn.job)
        outcome = turn.release(evaluate_policy(turn.job))
        discard_checkpoints(turn.job)
        return outcome
