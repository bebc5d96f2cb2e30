"""Apart from test_blocks.py, since Oclgrind cannot run a sequence."""

from clserve.compiler.sequences import sequence_trial
from clserve.kernels.network.assembly import Assembly
from clserve.kernels.network.deformable_attention import DeformableAttention
from clserve.kernels.network.gate import Excite, Squeeze
from clserve.kernels.network.operation import GENERAL
from clserve.kernels.network.pool_cascade import PoolCascade
from clserve.kernels.network.rearrangement import Rearrangement
from clserve.kernels.network.rotation import Rotation
from clserve.kernels.selector import Candidate


def test_they_can_be_the_parts_of_a_sequence(harness):
    kinds = Rotation, Rearrangement, Assembly, Squeeze, Excite, DeformableAttention, PoolCascade
    device = harness.device
    assert all(kind.samples[0].joins_sequences(device) for kind in kinds)
    # No other kind of device runs sequences.
    if device.kind == "cpu" or device.has_tensor_cores:
        trial = sequence_trial([Candidate.of(kind.samples[0], GENERAL[0], device) for kind in kinds])
        assert harness.executor.fault(trial, {spec: harness.build(spec) for spec in trial.kernels}) is None
