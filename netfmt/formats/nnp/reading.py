"""Merges nnabla's files, and the members of its archives, into one Model."""

from collections.abc import Callable, Sequence
from pathlib import PurePath

from netfmt import limits
from netfmt.errors import FormatError, listed, warn
from netfmt.formats.nnp import index, inline, layout
from netfmt.formats.nnp.binary_reader import decoding, read_binary, read_optimizer
from netfmt.formats.nnp.hdf5_encoding import HDF5_SIGNATURE
from netfmt.formats.nnp.kinds import Kind, binary_root, kind_of
from netfmt.formats.nnp.layout import UNNAMED_OPTIMIZER
from netfmt.io.files import Source
from netfmt.io.zip_reader import Member, members_of
from netfmt.model.model import Model, States
from netfmt.model.tensors import Tensors
from netfmt.schema import messages as pb
from netfmt.schema.fields import take_unknown_fields
from netfmt.schema.history import fill_later_arguments, warn_of_ambiguities


class Reader:
    """Reads `sources` into `model`. Where two parts hold the same tensor, the later wins."""

    def __init__(self, sources: Sequence[Source], mmap: bool, encoding: str | None = None) -> None:
        self.model = Model()
        self.kinds: list[Kind] = []
        self.sizes: dict[str, int] = {}
        self._mmap = mmap
        self._encoding = encoding
        self._unnamed_states: list[States] = []
        for source in sources:
            self._add_file(source)
        for states in self._unnamed_states:
            self._add_states(self._optimizer_for(states), states)

    def _add_file(self, source: Source) -> None:
        kind, name = kind_of(source), PurePath(source.name).name
        if kind is None:
            raise FormatError(f"{source.name}: is not an nnabla file")
        self.kinds.append(kind)
        if kind is Kind.ARCHIVE:
            self._add_archive(source)
            return
        self.sizes[name] = source.size
        if kind is Kind.TEXT:
            self._add_text(source.name, source.size, source.read)
        elif kind is Kind.HDF5:
            self._add_hdf5(source, name, None)
        else:
            self._add_binary(source, name, None)

    def _add_archive(self, source: Source) -> None:
        named = layout.relative(members_of(source, self._encoding))
        if not any(layout.is_model_member(name) for name, _ in named):
            raise FormatError(f"{source.name}: is an archive with neither a network nor parameters in it")
        own = {name: member for name, member in named if name in layout.OWN_MEMBERS}
        for name, member in named:
            self.sizes[layout.unescape_member_name(name)] = member.size
            if not layout.is_model_member(name) and name not in own:
                member.stored()  # Damage to a name must not turn the weights into an extra member.
                self.model.members.defer(layout.unescape_member_name(name), member.read)
        entries = index.Index(own.get(layout.INDEX_MEMBER))
        for name, member in named:
            if layout.is_model_member(name) and not self._add_indexed(entries, name, member, own):
                self._add_member(name, member)
        if layout.METADATA_MEMBER in own:
            metadata, dtypes = index.metadata_in(own[layout.METADATA_MEMBER])
            self.model.metadata |= metadata
            self.model.dtypes |= dtypes

    def _add_indexed(self, entries: "index.Index", name: str, member: Member, own: dict[str, Member]) -> bool:
        """Take a member from the index or the graph's copy, if they still describe it."""
        if name == layout.GRAPH_MEMBER:
            copy = own.get(layout.GRAPH_COPY_MEMBER)
            if not (copy and entries.describes(name, member) and entries.describes(layout.GRAPH_COPY_MEMBER, copy)):
                return False
            limits.check(f"{copy.label}: the size of the graph", copy.size, limits.GRAPH_BYTES)
            with decoding(copy.label):
                self.model.proto.MergeFromString(copy.read())
        elif not entries.describes(name, member):
            return False
        elif (optimizer := layout.optimizer_of(name)) is not None:
            self._add_states(optimizer, entries.states(name, member, self._mmap))
        else:
            self.model.parameters.absorb(entries.parameters(name, member, self._mmap))
        return True

    def _add_member(self, name: str, member: Member) -> None:
        if name.lower().endswith(layout.TEXT_EXTENSIONS):
            limits.check_inflation(member.label, member.size, member.stored_size, limits.FREELY_INFLATED_TEXT_BYTES)
            self._add_text(member.label, member.size, member.read)
        elif member.head(8) == HDF5_SIGNATURE:
            self._add_hdf5(member.preview(), name, member.verify)
        elif name.lower().endswith((".h5", ".h5.optimizer")):
            raise FormatError(f"{member.label}: is not an HDF5 file, or is damaged")
        else:
            self._add_binary(member.preview(), name, member.verify)

    def _add_text(self, label: str, size: int, read: Callable[[], bytes]) -> None:
        from netfmt.formats.nnp.text_reader import as_utf8, parse_text

        limits.check(f"{label}: the size of the text", size, limits.GRAPH_BYTES)
        text = as_utf8(read(), self._encoding, label) if self._encoding else read()
        proto, unknown = parse_text(text, label)
        warn_of_ambiguities(proto, text, label)
        self.model.parameters.absorb(inline.take_parameters(proto, label))
        self._add_message(proto, label, unknown)

    def _add_hdf5(self, source: Source, name: str, verify: Callable[[], None] | None) -> None:
        from netfmt.formats.nnp.hdf5_reader import read_hdf5

        content = read_hdf5(source, self._mmap, verify)
        if isinstance(content, Tensors):
            self.model.parameters.absorb(content)
        else:
            self._add_states(layout.optimizer_of(name), content)

    def _add_binary(self, source: Source, name: str, verify: Callable[[], None] | None) -> None:
        if binary_root(source) == "Optimizer":
            if verify:
                verify()
            optimizer = read_optimizer(source)
            self._add_states(optimizer.name or None, inline.take_states(optimizer, source.name))
            return
        proto, parameters = read_binary(source, self._mmap, verify)
        self.model.parameters.absorb(parameters)
        if name.lower().endswith(".optimizer"):
            for optimizer in proto.optimizer:
                self._add_states(optimizer.name, inline.take_states(optimizer, source.name))
        else:
            self._add_message(proto, source.name, take_unknown_fields(proto))

    def _add_message(self, proto: "pb.NNablaProtoBuf", label: str, unknown: list[str]) -> None:
        for optimizer in list(proto.optimizer):
            states = inline.take_states(optimizer, label)
            self._add_states(optimizer.name, states)
            if states and optimizer == pb.Optimizer(name=optimizer.name, solver=pb.Solver()):
                proto.optimizer.remove(optimizer)  # It was only there to carry the state.
        if unknown:
            warn(f"{label}: skipped what nnabla 1.39's schema does not have: {listed(unknown)}")
            self.model.unknown_fields += unknown
        fill_later_arguments(proto)
        self.model.proto.MergeFrom(proto)

    def _add_states(self, optimizer: str | None, states: States) -> None:
        if optimizer is None:
            self._unnamed_states.append(states)
        elif states:
            self.model.solver_states.setdefault(optimizer, {}).update(states)

    def _optimizer_for(self, states: States) -> str:
        """The one optimizer that updates all these parameters, or else a key that is free."""
        optimizers = self.model.proto.optimizer
        fitting = [o.name for o in optimizers if states.keys() <= {v.variable_name for v in o.parameter_variable}]
        if len(fitting) == 1:
            return fitting[0]
        taken = {*self.model.solver_states, *(optimizer.name for optimizer in optimizers)}
        keys = [UNNAMED_OPTIMIZER, *(f"{UNNAMED_OPTIMIZER}_{number}" for number in range(2, len(taken) + 2))]
        key = next(key for key in keys if key not in taken)
        if optimizers:
            warn(f'the solver state names no optimizer, and {len(fitting)} fit it. It is in solver_states["{key}"]')
        return key
