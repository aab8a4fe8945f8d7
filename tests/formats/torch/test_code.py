"""The written code as its owner meets it: its layers, names, modes, files and optimizer."""

import ast
import io
import re

import numpy as np
import pytest

import netfmt
from netfmt import Variable, builders, solvers
from netfmt import functions as F
from netfmt.formats.options import WriteOptions
from netfmt.formats.torch import write_program
from netfmt.graph.dims import BATCH, symbol
from netfmt.graph.program import Program
from tests.support.frameworks import ROOT
from tests.support.lenet import lenet
from tests.support.onnx_graphs import B, Input, floats, graph, weights

pytestmark = pytest.mark.filterwarnings("error::netfmt.NetfmtWarning")


@pytest.fixture
def layers():
    return netfmt.Layers(seed=0)


@pytest.fixture
def converted(new_path, tmp_path):
    def convert(model, **options):
        netfmt.save(tmp_path / "net.nnp", model)
        netfmt.convert(tmp_path / "net.nnp", path := new_path(), check=False, **options)
        return path

    return convert


def weight(name, *shape, need_grad=True):
    return Variable.from_numpy_array(weights(*shape), need_grad, name=name)


def forward_of(path):
    """The lines of `forward`, after its docstring."""
    method = next(x for x in ast.walk(ast.parse(path.read_text())) if getattr(x, "name", "") == "forward")
    return [ast.unparse(line) for line in method.body[1:]]


def test_the_page_shows_the_code_for_lenet(converted):
    assert f"```py\n{converted(lenet()).read_text()}```" in (ROOT / "docs/pytorch.md").read_text()


def test_the_page_fine_tunes_a_checkpoint_with_a_new_head(converted, in_torch):
    model = lenet()
    solver = solvers.Adam()
    solver.set_parameters(model.parameters)
    for state in solver.get_states().values():
        state.t = 7
    builders.optimizer("adam", solver, model=model)
    script = re.search(
        r"```py\n(import torch\n\nimport lenet.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL
    )[1]
    steps = in_torch(
        """
        import types
        sys.modules["lenet"] = types.SimpleNamespace(**written(path))
        loader = [(torch.randn(5, 1, 28, 28), torch.randint(3, (5,)))] * 2
        exec(script.replace("torch.save(", "print("), scope := {"loader": loader})
        states = {name: scope["optimizer"].state.get(p) for name, p in scope["module"].named_parameters()}
        result = {name: state and int(state["step"]) for name, state in states.items() if name.endswith("weight")}
        """,
        path=converted(model, outputs=["fc2"]),
        script=script,
    )
    assert steps == {"conv1.weight": None, "conv2.weight": 9, "fc1.weight": 9, "fc2.weight": 2}


def test_a_shared_weight_is_one_parameter(write, in_torch, layers):
    ids, table = Variable((-1, 3)), weight("table/embed/W", 7, 4)
    h = layers.affine(layers.affine(F.embed(ids, table), 4, base_axis=2, name="twice"), 4, base_axis=2, name="twice")
    tied = F.affine(h, F.transpose(table, (1, 0)), base_axis=2)
    path = write(Program({"ids": ids}, {"y": F.affine(tied, table, base_axis=2)}))
    assert forward_of(path)[1:] == [
        "x = self.twice(x)",
        "x = self.twice(x)",
        "x = self.linear(x)",
        "return x @ self.table.weight",
    ]
    names = in_torch("result = list(dict(load(path).double().named_parameters()))", path=path)
    assert names == ["table.weight", "twice.weight", "twice.bias"]


def test_what_was_frozen_is_frozen_and_constants_are_buffers(converted, in_torch, layers):
    x, model = Variable((-1, 4)), netfmt.Model()
    h = layers.affine(
        x * weight("scale", 1, 4, need_grad=False) + weight("shift", 1, 4), 4, fix_parameters=True, name="fixed"
    )
    builders.network("net", {"y": layers.affine(h, 2, name="fc")}, {"x": x}, model=model)
    builders.optimizer("sgd", solvers.Sgd(), learning_rate_multipliers={"fc/affine/b": 0}, model=model)
    trained, buffers = in_torch(
        """
        module = load(path)
        result = {name: p.requires_grad for name, p in module.named_parameters()}, list(dict(module.named_buffers()))
        """,
        path=converted(model),
    )
    assert trained == {"shift": True, "fixed.weight": False, "fixed.bias": False, "fc.weight": True, "fc.bias": False}
    assert buffers == ["scale"]


def two_networks(layers):
    model = netfmt.Model()
    for name, is_training in ("training", True), ("runtime", False):
        x = Variable((-1, 50))
        h = layers.batch_normalization(x, batch_stat=is_training, decay_rate=0.75, name="moving")
        y = layers.batch_normalization(F.dropout(h, 0.5) if is_training else h, batch_stat=False, name="frozen")
        builders.network(name, {"y": y}, {"x": x}, model=model)
    builders.executor("runtime", "runtime", model=model)
    builders.optimizer("sgd", solvers.Sgd(), "training", model=model)
    return model


@pytest.mark.parametrize("network", ["training", "runtime"])
def test_dropout_and_batch_norm_follow_the_mode(converted, in_torch, layers, network):
    if network == "runtime":
        with pytest.warns(netfmt.NetfmtWarning, match='lacks the Dropout of "training"'):
            path = converted(two_networks(layers))
    else:
        path = converted(two_networks(layers), network=network)
    in_torch(
        """
        module, x = load(path), torch.randn(40, 50) + 3
        torch.testing.assert_close(module(x), x, rtol=1e-4, atol=0)
        y = module.train()(x)
        assert abs(y.mean()) < 0.3 and (0.4 < (y == 0).float().mean() < 0.6) == has_dropout
        torch.testing.assert_close(module.moving.running_mean, x.mean(0) / 4)
        assert not module.frozen.running_mean.any()
        """,
        path=path,
        has_dropout=network == "training",
    )


def test_an_executor_that_takes_batch_statistics_keeps_them(converted, in_torch, layers):
    x, model = Variable((-1, 3)), netfmt.Model()
    builders.network("net", {"y": layers.batch_normalization(x, batch_stat=True, name="bn")}, {"x": x}, model=model)
    builders.executor("runtime", model=model)
    in_torch("assert load(path)(torch.randn(9, 3) + 5).mean().abs() < 1e-5", path=converted(model))


def convolutional(layers):
    x = Variable((BATCH, 3, symbol("height"), symbol("width")))
    h = layers.batch_normalization(layers.convolution(x, 4, (3, 3), pad=(1, 1), name="conv"), name="bn")
    h = F.unpooling(F.average_pooling(F.relu(h), (2, 2)), (2, 2)) + F.constant(0.5, (1, 4, 1, 1))
    return Program({"x": x}, {"y": layers.affine(F.global_average_pooling(h), 2, name="fc")}), [
        (2, 3, 8, 12),
        (3, 3, 10, 6),
    ]


def attention(layers):
    length = symbol("length")
    x = Variable((BATCH, length, 8))
    q, k, v = (
        F.transpose(layers.affine(x, 8, base_axis=2, name=name).reshape((BATCH, length, 2, 4)), (0, 2, 1, 3))
        for name in "qkv"
    )
    mask = F.trilu(F.constant(-1e4, (1, 1, length, length)), k=1)
    h = F.batch_matmul(F.softmax(F.batch_matmul(q, k, transpose_b=True) + mask, 3), v)
    h = F.transpose(h, (0, 2, 1, 3)).reshape((BATCH, length, 8))
    y = layers.layer_normalization(h * (x > 0) + x, batch_axis=(0, 1), name="norm")
    return Program({"x": x}, {"y": y}), [(2, 5, 8), (3, 9, 8)]


@pytest.mark.parametrize("build", [convolutional, attention])
def test_it_exports_with_free_sizes_and_follows_device_and_dtype(write, in_torch, layers, build):
    program, shapes = build(layers)
    in_torch(
        """
        module, (first, second) = load(path), [torch.randn(shape) for shape in shapes]
        free = {axis: torch.export.Dim.DYNAMIC for axis, (a, b) in enumerate(zip(*shapes)) if a != b}
        exported = torch.export.export(module, (first,), dynamic_shapes=[free]).module()
        torch.testing.assert_close(exported(second), module(second))
        for dtype in torch.float64, torch.bfloat16:
            y = load(path).to(dtype)(second.to(dtype))
            torch.testing.assert_close(y, module(second).to(dtype), rtol=0, atol=0.2)
        assert module.to("meta")(second.to("meta")).device.type == "meta"
        """,
        path=write(program),
        shapes=shapes,
    )


def test_any_name_becomes_a_safe_one(converted, in_torch, layers):
    names = [
        "class",
        "training",
        "forward",
        "1st",
        "畳み込み",
        'a"); print("x',
        "line\nbreak",
        "F",
        "_x",
        "a b",
        "a-b",
        "n" * 300,
    ]
    inputs = {name: Variable((-1, 2)) for name in ["self", "torch", "F", "l", "sign", "x", "x'", '"""']}
    h, model = F.sign(F.add_n(*inputs.values())), netfmt.Model()
    for name in names:
        h = F.affine(h, weight(f"{name}/affine/W", 2, 2))
    builders.network('"""\nimport os', {"lambda": h}, inputs, model=model)
    for name in '"""\nimport os', "two words":
        builders.optimizer(name, solvers.Momentum(), model=model)
    with pytest.warns(netfmt.NetfmtWarning, match="nnabla's NnpLoader"):
        path = converted(model)
    assert path.read_text().isascii()
    found = in_torch(
        """
        code = written(path)
        module = code["load"]()
        code["load_optimizer_two_words"](module)
        result = list(dict(module.named_children())), module(*[torch.ones(1, 2)] * 8)
        """,
        path=path,
    )
    assert found[0][:6] == ["class_1", "training_1", "forward_1", "linear_1st", "linear", "a_print_x"]
    np.testing.assert_allclose(found[1], np.ones((1, 2)) @ np.linalg.matrix_power(weights(2, 2), len(names)), rtol=1e-4)


def test_no_attribute_of_a_module_is_taken_for_a_layer(write, in_torch):
    x = h = Variable((1, 1))
    for name in in_torch("result = [name for name in dir(torch.nn.Module()) if name[0] != '_']"):
        h = F.affine(h, weight(f"{name}/affine/W", 1, 1))
    in_torch(
        "assert not set(dict(load(path).named_children())) & set(dir(torch.nn.Module()))",
        path=write(Program({"x": x}, {"y": h})),
    )


def test_layers_that_onnx_took_apart_are_whole_again(write, in_torch):
    case = graph(
        """
        product = MatMul(x, w)  h = Add(b, product)
        mean = ReduceMean<axes=[-1]>(h)  centred = Sub(h, mean)  squares = Pow(centred, two)
        variance = ReduceMean<axes=[-1]>(squares)  padded = Add(variance, eps)  deviation = Sqrt(padded)
        standard = Div(centred, deviation)  scaled = Mul(standard, gamma)  normal = Add(scaled, beta)
        z = Div(normal, root)  erf = Erf(z)  gate = Add(erf, one)  doubled = Mul(normal, gate)  y = Mul(doubled, half)
        """,
        opset=14,
        x=(B, 2, 3),
        w=weights(3, 4),
        b=weights(4),
        gamma=weights(4, low=1, high=2),
        beta=weights(4),
        two=2.0,
        eps=1e-3,
        root=2**0.5,
        one=1.0,
        half=0.5,
    )
    path = write(case.program(training=True))
    assert forward_of(path) == ["x = self.linear(x)", "x = self.layer_norm(x)", "return F.gelu(x)"]
    found = in_torch("result = outputs_of(load(path), [x])[0]", path=path, **case.feed(2))
    np.testing.assert_allclose(found, case.expected(2)["y"], atol=1e-5)


def rms_norm(factor):
    return graph(
        f"""
        squares = Pow(x, two)  mean = ReduceMean<axes=[-1]>(squares)  padded = Add(mean, eps)  root = Sqrt(padded)
        factor = {factor}  scaled = Mul(x, factor)  y = Mul(gamma, scaled)
        """,
        opset=14,
        x=(B, 2, 3),
        gamma=weights(3),
        two=2.0,
        one=1.0,
        eps=1e-3,
    )


def group_norm(scales):
    return graph(
        """
        groups = Reshape(x, grouped)  standard = InstanceNormalization(groups, val_1, val_0)  shape = Shape(x)
        back = Reshape(standard, shape)  scaled = Mul(back, gamma)  y = Add(scaled, beta)
        """,
        x=(B, 6, 2, 3),
        grouped=np.array([0, 2, -1]),
        val_1=floats(*scales),
        val_0=floats(0, 0),
        gamma=weights(6, 1, 1, low=1, high=2),
        beta=weights(6, 1, 1),
    )


def tanh_gelu(factor):
    return graph(
        """
        halved = Mul(x, half)  cube = Pow(x, three)  cubic = Mul(cube, factor)  sum = Add(x, cubic)
        scaled = Mul(sum, scale)  tanh = Tanh(scaled)  gate = Add(tanh, one)  y = Mul(halved, gate)
        """,
        x=(B, 5),
        half=0.5,
        three=3.0,
        factor=factor,
        scale=(2 / np.pi) ** 0.5,
        one=1.0,
    )


@pytest.mark.parametrize(
    ("case", "near_miss", "line"),
    [
        (rms_norm("Div(one, root)"), rms_norm("Div(two, root)"), "return self.rmsnorm(x)"),
        (rms_norm("Reciprocal(root)"), rms_norm("Reciprocal(padded)"), "return self.rmsnorm(x)"),
        (group_norm([1, 1]), group_norm([1, 2]), "return self.group_norm(x)"),
        (tanh_gelu(0.044715), tanh_gelu(0.05), "return F.gelu(x, approximate='tanh')"),
    ],
)
def test_an_exported_layer_is_one_line_only_if_it_is_exactly_that_layer(write, in_torch, case, near_miss, line):
    for each in case, near_miss:
        path = write(each.program(training=True))
        assert (forward_of(path) == [line]) == (each is case)
        found = in_torch("result = outputs_of(load(path), [x])[0]", path=path, **each.feed(2))
        np.testing.assert_allclose(found, each.expected(2)["y"], atol=1e-5)


@pytest.mark.parametrize(("head", "is_tied"), [(weights(7, 4).T, True), (weights(4, 7), False)])
def test_a_head_that_was_exported_as_a_copy_of_the_embedding_is_tied_to_it(write, in_torch, head, is_tied):
    ids = Input((B, 3), "int64", 0, 7)
    case = graph("rows = Gather(table, ids)  y = MatMul(rows, val_5)", ids=ids, table=weights(7, 4), val_5=head)
    found, count = in_torch(
        "module = load(path); result = outputs_of(module, [ids])[0], len(list(module.parameters()))",
        path=write(case.program(training=True)),
        **case.feed(2),
    )
    assert count == (1 if is_tied else 2)
    np.testing.assert_allclose(found, case.expected(2)["y"], atol=1e-5)


def test_attention_whose_keys_are_all_masked_has_a_gradient_of_zero(write, in_torch):
    case = graph("p = Softmax(x)  empty = IsNaN(p)  y = Where(empty, zero, p)", x=(B, 2), zero=0.0)
    found, gradient = in_torch(
        """
        x = torch.tensor([[-torch.inf, -torch.inf], [1, 1], [0, -torch.inf]], requires_grad=True)
        y = load(path)(x)
        y[:, 0].sum().backward()
        result = y, x.grad
        """,
        path=write(case.program(training=True)),
    )
    assert found.tolist() == [[0, 0], [0.5, 0.5], [1, 0]]
    assert gradient.tolist() == [[0, 0], [0.25, -0.25], [0, 0]]


def test_losses_are_finite_in_half_precision_and_take_a_new_count_of_classes(write, in_torch):
    x, label = Variable((-1, 2)), Variable((-1, 1))
    binary = write(Program({"p": label}, {"loss": F.binary_cross_entropy(label, label)}))
    categorical = write(Program({"x": x, "label": label}, {"loss": F.categorical_cross_entropy(x, label)}))
    found = in_torch(
        """
        labels, probabilities = torch.tensor([[0], [1], [2]]).half(), torch.tensor([[1, 0, 0]] * 3).half()
        result = load(binary).half()(labels[:2]), load(categorical).half()(probabilities, labels)
        """,
        binary=binary,
        categorical=categorical,
    )
    assert not found[0].any()
    np.testing.assert_allclose(found[1].ravel(), [0, 14 * np.log(2), 14 * np.log(2)], rtol=1e-3)


def test_a_long_name_keeps_its_part_its_numbers_and_its_end(write):
    x = h = Variable((1, 1))
    for part in "encoder", "decoder":
        h = F.affine(h, weight(f"model.{part}.block.3.layer.0.SelfAttention.relative_attention_bias.weight", 1, 1))
    assert forward_of(write(Program({"x": x}, {"y": h}))) == [
        "x = self.encoder_3_0_attention_relative_attention_bias(x)",
        "return self.decoder_3_0_attention_relative_attention_bias(x)",
    ]


def test_a_rate_that_never_changes_has_no_schedule_to_override_a_new_one(converted):
    model = lenet()
    builders.optimizer("sgd", solvers.Sgd(), lr_scheduler=builders.exponential_scheduler(1), model=model)
    assert "follow_schedule" not in converted(model).read_text()


def test_a_long_chain_takes_two_names(write):
    x = h = Variable((-1, 2))
    for _ in range(2000):
        h = F.relu(h) + x
    assert {line.partition(" = ")[0] for line in forward_of(write(Program({"x": x}, {"y": h})))[:-1]} == {"y"}


def test_the_schedule_goes_on_after_a_save_in_pytorch(converted, in_torch, layers):
    x, model = Variable((-1, 2)), netfmt.Model()
    builders.network("net", {"loss": layers.affine(x, 1, name="fc")}, {"x": x}, model=model)
    builders.optimizer("sgd", solvers.Momentum(1), lr_decay=0.5, update_interval=2, model=model)
    with pytest.warns(netfmt.NetfmtWarning, match="gradients of 2 batches"):
        path = converted(model)
    rates = in_torch(
        """
        code, result, saved = written(path), [], None
        for _ in range(2):
            optimizer = code["load_optimizer"](code["load"]())
            if saved:
                optimizer.load_state_dict(saved)
            for _ in range(2):
                result.append(optimizer.param_groups[0]["lr"])
                optimizer.step()
            saved = optimizer.state_dict()
        """,
        path=path,
    )
    assert rates == [0.5, 0.5**3, 0.5**5, 0.5**7]


def test_hyper_parameters_that_nnabla_did_not_save_are_its_defaults(converted):
    model = lenet()
    builders.optimizer("adamw", solvers.AdamW(), model=model).solver.ClearField("adamw_param")
    with pytest.warns(netfmt.NetfmtWarning, match="without the hyper-parameters of AdamW"):
        assert "lr=0.001, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.1" in converted(model).read_text()


def test_a_function_that_cannot_be_trained_says_so(write):
    x = Variable((-1, 1, 4, 4))
    with pytest.warns(netfmt.NetfmtWarning) as caught:
        write(Program({"x": x}, {"y": F.relu(F.random_erase(x))}))
    assert "RandomErase is written in its inference form, also for train()" in str(caught[-1].message)


def test_both_files_are_written_or_neither(tmp_path):
    netfmt.save(tmp_path / "lenet.nnp", lenet())
    (tmp_path / "net.safetensors").mkdir()
    with pytest.raises(netfmt.NetfmtError, match="not a regular file"):
        netfmt.convert(tmp_path / "lenet.nnp", tmp_path / "net.py", check=False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["lenet.nnp", "net.safetensors"]


@pytest.mark.parametrize("has_code", [False, True])
def test_weights_that_no_conversion_wrote_are_not_replaced(tmp_path, has_code):
    netfmt.save(tmp_path / "lenet.nnp", lenet())
    (theirs := tmp_path / "model.safetensors").write_bytes(b"theirs")
    if has_code:
        (tmp_path / "model.py").write_text("import torch")
    with pytest.raises(netfmt.UsageError, match=r"model\.safetensors: exists, and the weights of model\.py would"):
        netfmt.convert(tmp_path / "lenet.nnp", tmp_path / "model.py", check=False)
    assert theirs.read_bytes() == b"theirs"
    theirs.unlink()
    for _ in range(2):
        netfmt.convert(tmp_path / "lenet.nnp", tmp_path / "model.py", check=False)


def test_a_file_object_is_refused():
    with pytest.raises(netfmt.UsageError, match="needs a path"):
        write_program(io.BytesIO(), ".py", Program({}, {}), WriteOptions())
