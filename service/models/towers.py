"""The part of a network that takes an image, and the part that takes text. A whole CLIP file has both."""

from collections.abc import Collection
from hashlib import sha256
from typing import NamedTuple

from ..compiler.network import Network
from ..errors import invalid
from ..tasks.embed import HEAD
from .description import Description
from .evidence import UnreadableError
from .fixed_batch import for_one_image
from .tokenising import text_ports
from .torchvision import for_prediction


class Towers(NamedTuple):
    # None where no output comes from that kind of input alone.
    image: Network | None
    text: Network | None

    def required(self, model: str, for_text: bool) -> Network:
        if tower := self.text if for_text else self.image:
            return tower
        if self.text:
            raise invalid("image", f"Model {model!r} takes text, and not an image. Send it `text` instead.")
        if self.image:
            raise invalid("text", f"Model {model!r} does not take text: none of its outputs comes from tokens alone.")
        raise UnreadableError("Each of its outputs needs both an image and a text. Export its towers apart.")

    def description_for(self, for_text: bool, whole: Description, text_params: Collection[str]) -> Description:
        """One description serves both towers, and each passes over what is the other's."""
        if not (self.image and self.text):
            return whole
        other = self.image if for_text else self.text
        params = {
            name: value
            for name, value in whole.params.items()
            if name in HEAD.params or (name in text_params) == for_text
        }
        outputs = {port: name for port, name in (whole.outputs or {}).items() if name not in other.outputs}
        return whole.model_copy(update={"params": params, "outputs": outputs or None})


def _tower(network: Network, inputs: Collection[str]) -> Network | None:
    """With the outputs that depend on no other input."""
    file = network.file
    own, foreign = set(inputs), file.inputs.keys() - inputs
    for node in file.nodes:
        for names in (own, foreign):
            if not names.isdisjoint(node.inputs):
                names.update(filter(None, node.outputs))
    if not (outputs := {name: port for name, port in file.outputs.items() if name in own and name not in foreign}):
        return None
    needed, nodes = set(outputs), []
    for node in reversed(file.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(filter(None, node.inputs))
            nodes.append(node)
    part = file._replace(
        inputs={name: port for name, port in file.inputs.items() if name in inputs},
        outputs=outputs,
        nodes=tuple(reversed(nodes)),
        weights={name: value for name, value in file.weights.items() if name in needed},
        digest=file.digest and sha256(file.digest + repr(sorted(inputs)).encode()).digest(),
    )
    return Network(network.name, part, network.precision)


def towers_of(network: Network) -> Towers:
    if not (tokens := {port.name for port in text_ports(network).values()}):
        return Towers(for_prediction(for_one_image(network)), None)
    if not any(len(port.shape or ()) == 4 for port in network.inputs):
        return Towers(None, network)
    return Towers(_tower(network, network.ports.keys() - tokens), _tower(network, tokens))
