"""The messages that refer to no network: the two configs, and datasets."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from netfmt.builders.messages import added, building, message_of, names_in
from netfmt.errors import UsageError
from netfmt.io.files import PathLike
from netfmt.model.model import Model
from netfmt.schema import messages as pb


@dataclass
class Context:
    """nnabla's compute context. netfmt only stores it.

    Attributes:
        backend: back ends in order of preference, such as `["cudnn:float", "cuda:float", "cpu:float"]`.
        array_class: the kind of memory, such as "CpuCachedArray". Empty leaves the choice to nnabla.
        device_id: which device.
    """

    backend: Sequence[str] = ("cpu:float",)
    array_class: str = ""
    device_id: str | int = "0"


def context_message(context: "Context | pb.Context") -> "pb.Context":
    if isinstance(context, pb.Context):
        return context
    if not isinstance(context, Context):
        raise UsageError(f"a context is a netfmt.Context, not {context!r}")
    backends = [context.backend] if isinstance(context.backend, str) else context.backend
    return message_of(pb.Context, backends=backends, array_class=context.array_class, device_id=str(context.device_id))


def global_config(
    default_context: "Context | pb.Context | None" = None, *, model: Model | None = None
) -> "pb.GlobalConfig":
    """Where nnabla computes, by default on the CPU. It replaces the one that `model` has."""
    context = context_message(Context() if default_context is None else default_context)
    return added(model, "global_config", pb.GlobalConfig(default_context=context))


def training_config(
    max_epoch: int = 1,
    iter_per_epoch: int = 1,
    save_best: bool = True,
    monitor_interval: int = 0,
    *,
    model: Model | None = None,
) -> "pb.TrainingConfig":
    """How long to train. It replaces the one that `model` has.

    Args:
        max_epoch: the number of epochs.
        iter_per_epoch: the number of batches in each.
        save_best: keep the weights of the epoch at which the monitor "valid_error" is lowest, not those of the last.
        monitor_interval: epochs between runs of the monitors. nnabla reads 0 as 10.
        model: the model to put it in.
    """
    message = message_of(
        pb.TrainingConfig,
        max_epoch=max_epoch,
        iter_per_epoch=iter_per_epoch,
        save_best=save_best,
        monitor_interval=monitor_interval,
    )
    return added(model, "training_config", message)


def dataset(
    name: str,
    uri: PathLike,
    variables: Iterable[str] = (),
    *,
    batch_size: int | None = None,
    shuffle: bool = False,
    no_image_normalization: bool = False,
    cache_dir: PathLike = "",
    overwrite_cache: bool = False,
    create_cache_explicitly: bool = False,
    type: str = "",
    model: Model | None = None,
) -> "pb.Dataset":
    """Where the data is. netfmt does not read it.

    Args:
        name: what optimizers and monitors call it.
        uri: a CSV file in nnabla's layout.
        variables: the names of its columns. Of a mapping, the keys.
        batch_size: by default that of the model's first network, or else 1.
        shuffle: take the rows in random order.
        no_image_normalization: leave pixels as they are, not divided by 255.
        cache_dir: where nnabla keeps the data in its own form.
        overwrite_cache: make that cache anew.
        create_cache_explicitly: make all of it before training starts.
        type: a label, which nnabla does not read.
        model: the model to add it to.
    """
    with building("dataset", name, model):
        if batch_size is None:
            batch_size = model.proto.network[0].batch_size if model and model.proto.network else 1
        message = message_of(
            pb.Dataset,
            name=name,
            type=type,
            uri=_text(uri),
            batch_size=batch_size,
            cache_dir=_text(cache_dir),
            overwrite_cache=overwrite_cache,
            create_cache_explicitly=create_cache_explicitly,
            shuffle=shuffle,
            no_image_normalization=no_image_normalization,
            variable=names_in("variables", variables),
        )
    return added(model, "dataset", message)


def _text(path: PathLike) -> str:
    return os.fspath(path) if isinstance(path, os.PathLike) else path
