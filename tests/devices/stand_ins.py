"""The test device, made to say that it is a kind of GPU, so that it runs what such a GPU would."""

from dataclasses import replace

from clserve.plan import DeviceTraits

MALI = DeviceTraits(
    "gpu", 2, 64, 2**14, 256 * 10**6, shares_host_memory=True, has_local_memory=False, has_few_registers=True
)
INTEGRATED = DeviceTraits("gpu", 2, 256, 2**14, 256 * 10**6, shares_host_memory=True)
DISCRETE = DeviceTraits("gpu", 2, 256, 2**16)


def pretend(monkeypatch, context, traits):
    own = context.device.traits
    traits = traits._replace(
        has_half_arithmetic=own.has_half_arithmetic,
        has_sub_groups=own.has_sub_groups,
        has_block_reads=own.has_block_reads and traits.has_local_memory,
    )
    device = replace(context.device, traits=traits)
    monkeypatch.setattr("clserve.engine.device_setup.list_devices", lambda: [device])
    return device
