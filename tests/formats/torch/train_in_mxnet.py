"""Trains small Gluon networks on batches.npy, and saves checkpoints on the way. Runs in MXNet's interpreter."""

import mxnet as mx
import numpy as np
from mxnet import gluon, lr_scheduler
from mxnet.gluon import nn, rnn


class Net(gluon.HybridBlock):
    """`body` takes the block, the module of functions and the data. The output is a loss for each sample."""

    def __init__(self, body, **layers):
        super().__init__(prefix="")
        self.body = body
        for name, make in (layers | {"head": lambda **named: nn.Dense(3, **named)}).items():
            setattr(self, name, make(prefix=f"{name}_"))

    def hybrid_forward(self, F, x):
        return -F.log_softmax(self.head(self.body(self, F, x))).slice_axis(axis=1, begin=0, end=1)


def layer(kind, *arguments, **keywords):
    return lambda **named: kind(*arguments, **keywords, **named)


def cnn():
    def body(net, F, x):
        h = F.relu(net.bn1(net.conv1(x.reshape((0, 2, 6, 4)))))
        h = h + F.BlockGrad(h * h) + net.bn2(net.conv2(h)) + F.round(h) + F.contrib.round_ste(h)
        return F.Pooling(h, kernel=(3, 3), stride=(2, 2), pool_type="avg", pooling_convention="full")

    return Net(
        body,
        conv1=layer(nn.Conv2D, 4, 3, padding=1, use_bias=False),
        bn1=layer(nn.BatchNorm, momentum=0.8, scale=False),
        conv2=layer(nn.Conv2D, 4, 1, groups=2),
        bn2=layer(nn.BatchNorm, use_global_stats=True),
    )


def recurrent(kind, layers=2):
    return Net(lambda net, F, x: net.rnn(x), rnn=layer(kind, 5, layers, "NTC", bidirectional=True, input_size=8))


def transformer():
    def body(net, F, x):
        query, key, value = (part(x) for part in (net.query, net.key, net.value))
        h = net.norm(x + F.batch_dot(F.softmax(F.batch_dot(query, key, transpose_b=True) * 0.3), value))
        return h + F.LeakyReLU(net.feed(h), act_type="gelu")

    dense = layer(nn.Dense, 8, flatten=False)
    return Net(body, query=dense, key=dense, value=dense, feed=dense, norm=nn.LayerNorm)


class InterleavedAttention(gluon.HybridBlock):
    """Two heads, with the three projections merged as in GluonNLP's BERT."""

    def __init__(self, **named):
        super().__init__(**named)
        for part in "query", "key", "value":
            setattr(self, f"{part}_weight", self.params.get(f"{part}_weight", shape=(8, 8)))
            setattr(self, f"{part}_bias", self.params.get(f"{part}_bias", shape=(8,), init=mx.init.Normal(0.1)))

    def hybrid_forward(self, F, x, **weights):
        def merged(role, *shape):
            parts = [weights[f"{part}_{role}"].reshape((2, *shape)) for part in ("query", "key", "value")]
            return F.concat(*parts, dim=1)

        weight, bias = merged("weight", 4, 8).reshape((24, 8)), merged("bias", 1, 4).reshape((24,))
        packed = F.FullyConnected(x.swapaxes(0, 1), weight, bias, num_hidden=24, flatten=False)
        scores = F.softmax(F.contrib.interleaved_matmul_selfatt_qk(packed, heads=2))
        return F.contrib.interleaved_matmul_selfatt_valatt(packed, scores, heads=2).swapaxes(0, 1)


def train(name, net, optimizer, settings, saved_at):
    if 0 not in saved_at:
        net.head.bias.lr_mult, net.head.weight.wd_mult = 2, 0
    net.initialize(mx.init.Xavier())
    net.hybridize()
    net(BATCHES[0])
    trainer = gluon.Trainer(net.collect_params(), optimizer, settings)
    for step in range(max(saved_at) + 1):
        if step in saved_at:
            net.export(name, step)
            if 0 not in saved_at:
                trainer.save_states(f"{name}-{step:04}.states")
        with mx.autograd.record():
            loss = net(BATCHES[step % len(BATCHES)])
        loss.backward()
        trainer.step(len(loss))


mx.random.seed(0)
BATCHES = mx.nd.array(np.load("batches.npy"))
NETWORKS = {"cnn": cnn(), "lstm": recurrent(rnn.LSTM), "gru": recurrent(rnn.GRU), "transformer": transformer()}
NETWORKS["bert"] = Net(lambda net, F, x: net.attention(x) * F.sigmoid(x), attention=InterleavedAttention)
OPTIMIZERS = {
    "sgd": ("sgd", {"clip_gradient": 0.05, "lr_scheduler": lr_scheduler.FactorScheduler(2, 0.5, 0.03)}),
    "momentum": ("sgd", {"momentum": 0.8, "lr_scheduler": lr_scheduler.MultiFactorScheduler([1, 4], 0.5)}),
    "nag": ("nag", {"momentum": 0.8, "lr_scheduler": lr_scheduler.PolyScheduler(8, 0.1, 2, 0.01)}),
    "adam": (
        "adam",
        {"epsilon": 1e-2, "clip_gradient": 0.05, "lr_scheduler": lr_scheduler.CosineScheduler(9, 0.1, 0.01, 5)},
    ),
    "adamax": ("adamax", {}),
    "adagrad": ("adagrad", {"eps": 1e-2}),
    "adadelta": ("adadelta", {"epsilon": 1e-2}),
    "rmsprop": ("rmsprop", {"epsilon": 1e-2, "clip_weights": 0.4}),
    "centred": ("rmsprop", {"epsilon": 1e-2, "centered": True}),
}
with_dropout = Net(lambda net, F, x: net.rnn(x), rnn=layer(rnn.LSTM, 5, 3, "NTC", dropout=0.25, input_size=8))
train("dropout", with_dropout, "sgd", {"learning_rate": 0}, (0,))
np.save("dropout.npy", with_dropout(BATCHES[0]).asnumpy())
for name, net in NETWORKS.items():
    train(name, net, "sgd", {"learning_rate": 1}, (0, 1))
for name, (optimizer, settings) in OPTIMIZERS.items():
    train(name, recurrent(rnn.GRU, 1), optimizer, {"learning_rate": 0.1, "wd": 0.05, **settings}, (3, 6))
