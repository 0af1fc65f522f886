"""The short set. `make faults` runs them all, and times them."""

import numpy as np
from faults import scenarios
from faults.audit import audit
from faults.rig import Rig


def test_all_three_monitors_come_through_kills_rebalances_and_a_broker_restart(tmp_path):
    rng = np.random.default_rng(0)
    with Rig(tmp_path) as rig:
        for scenario in (
            scenarios.kill,
            scenarios.join_and_leave,
            scenarios.broker_restart,
            scenarios.crash_while_writing,
        ):
            scenario(rig, rng)
            rig.seconds_to_catch_up()
        rig.finish()
        assert audit(rig) == []
        rig.sent.pop(7)
        assert audit(rig)
