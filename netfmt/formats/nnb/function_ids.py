"""The ids that a file gives nnabla's functions, and which of them the C runtime can run."""

from typing import NamedTuple

from netfmt.graph.catalogue import Argument, spec_of

# A function got a new id whenever it gained an argument, so its ids are listed oldest first. "/2" says that an id
# stores only the first two arguments, and "/?" that its arguments are not those of today's function.
_IDS = """
    ACos=179 ACosh=182 ASin=178 ASinh=181 ATan=180 ATan2=241 ATanh=183 Abs=68 AbsoluteError=101
    AdaptiveSeparableConvolution=278 Add2=31 AddN=281 AddScalar=37/1,312 Affine=0 AffineGrid=296 Arange=131 Assign=248
    AveragePooling=6/5,267 BatchCholesky=347 BatchDet=276 BatchInv=275 BatchLogdet=319 BatchMatmul=72
    BatchNormalization=22/4,326 BcAdd2=32/0,307 BinaryConnectAffine=107/1,235 BinaryConnectConvolution=108/5,233
    BinaryCrossEntropy=97 BinaryError=116 BinarySigmoid=105 BinaryTanh=106 BinaryWeightAffine=109/1,234
    BinaryWeightConvolution=110/5,232 BitShift=356 BoolFill=341 BoolGather=339 BoolScatter=340 Broadcast=79
    BroadcastTo=184 CELU=20 CReLU=19 CategoricalCrossEntropy=99 Ceil=124 ClipGradByNorm=122 ClipGradByValue=121
    Concatenate=74 ConfusionMatrix=117 Constant=67 Convolution=1/5,265 Cos=174 Cosh=177 Deconvolution=3/5,279/6,292
    DeformableConvolution=329 DepthwiseConvolution=2 DepthwiseDeconvolution=4 DequantizeLinear=294 Div2=35/0,310
    Dropout=86,336 ELU=17 Einsum=359 Embed=10 EpsilonInsensitiveLoss=103 Equal=51 EqualScalar=60 Erf=349 Exp=69
    EyeLike=354 FFT=158 FixedPointQuantize=113 Flip=81 Floor=125 FusedBatchNormalization=270
    FusedConvolution=295/?,346/? GELU=245 GRU=243 GatherNd=264 GlobalAveragePooling=7 Greater=54 GreaterEqual=53
    GreaterEqualScalar=62 GreaterScalar=63 GroupNormalization=321 HardSigmoid=249,259/? HardTanh=250/?,260/?,261
    HuberLoss=102 IFFT=159 INQAffine=111 INQConvolution=112 ISTFT=328/5,345 Identity=71 ImageAugmentation=95
    InstanceNormalization=322 Interpolate=127/3,286/4,291 IsInf=237 IsNaN=236 KLMultinomial=104 LSTM=242
    LayerNormalization=323 LeakyReLU=15/1,128 Less=56 LessEqual=55 LessEqualScalar=64 LessScalar=65 Linspace=343 Log=70
    LogSigmoid=251 LogSoftmax=269 LogicalAnd=48 LogicalAndScalar=57 LogicalNot=66 LogicalOr=49 LogicalOrScalar=58
    LogicalXor=50 LogicalXorScalar=59 MatrixDiag=84 MatrixDiagPart=85 Max=26/2,132 MaxPooling=5/4,266
    MaxPoolingBackward=272 Maximum2=45 MaximumScalar=47 Mean=25 MeanSubtraction=23 Meshgrid=334 Min=27/2,130
    MinMaxQuantize=273/4,274 Minimum2=44 MinimumScalar=46 Mod2=355 Mul2=34/0,309 MulN=282 MulScalar=38/1,313
    NmsDetection2d=231 NonZero=351 Norm=318 NormNormalization=317 NotEqual=52 NotEqualScalar=61
    ONNXNonMaxSuppression=353 ONNXResize=352/? OneHot=80 PReLU=21 PackPaddedSequence=305 Pad=123 PadPackedSequence=306
    PatchCorrelation=280 Pow2=36/0,311 Pow2Quantize=114 PowScalar=39/1,314 Prod=28 Prune=135 QuantizeLinear=293
    RDivScalar=41 RNN=244 RPowScalar=42 RSubScalar=40 Rand=89 RandBeta=288 RandBinomial=289 RandGamma=290 Randint=90
    Randn=91 RandomChoice=246 RandomCrop=92 RandomErase=285/? RandomFlip=93 RandomShift=94/?,320 ReLU=14 ReLU6=256
    ReduceMean=30 ReduceSum=29 ResetInf=239 ResetNaN=238 Reshape=83/1,126 Round=73 SELU=18 STFT=327/6,344 ScatterAdd=315
    ScatterNd=271/1,342 Shape=348 Shift=82 Sigmoid=11 SigmoidCrossEntropy=96 Sign=43 Sin=173 Sinc=255 Sinh=176 Sink=120
    Slice=77 SoftPlus=252/?,262/0,335 SoftSign=253 Softmax=16 SoftmaxCrossEntropy=98 Sort=129 SpectralNorm=330/4,337
    Split=75 SquaredError=100 Stack=76 Sub2=33/0,308 Sum=24 SumPooling=8/4,268 Swish=12 SyncBatchNormalization=263/?
    Tan=175 Tanh=13 TanhShrink=254 TensorNormalization=324 Tile=247 TopKData=87/4,350 TopKGrad=88 TopNError=115
    Transpose=78 Trilu=360 Unique=358 Unlink=119 Unpooling=9/1,287 VATNoise=118 WarpByFlow=277 WarpByGrid=297
    WeightNormalization=304 WeightStandardization=325 Where=240
"""
_WITH_KERNELS = """
    Abs Add2 AddScalar Affine AveragePooling BatchMatmul BatchNormalization BinaryConnectAffine BinaryConnectConvolution
    BinarySigmoid BinaryTanh BinaryWeightAffine BinaryWeightConvolution CELU CReLU Concatenate Convolution Deconvolution
    DepthwiseConvolution Div2 Dropout ELU Exp Flip Identity LeakyReLU Log MatrixDiag MatrixDiagPart MaxPooling Maximum2
    MaximumScalar MeanSubtraction Minimum2 MinimumScalar Mul2 MulScalar PReLU Pad Pow2 PowScalar RDivScalar RPowScalar
    RSubScalar ReLU Reshape Round SELU Shift Sigmoid Sign Slice Softmax Split Stack Sub2 Sum SumPooling Swish Tanh
    Transpose Unpooling
"""

KERNELS = frozenset(_WITH_KERNELS.split())
POOLINGS = ("MaxPooling", "AveragePooling", "SumPooling")
PAIRWISE = ("Add2", "Sub2", "Mul2", "Div2", "Pow2", "Maximum2", "Minimum2")
# These read each value of their first input before they write the same position of their output.
_ONE_TO_ONE = """
    Abs AddScalar BatchNormalization BinarySigmoid BinaryTanh Dropout ELU Exp Identity LeakyReLU Log MaximumScalar
    MeanSubtraction MinimumScalar MulScalar PReLU PowScalar RDivScalar RPowScalar RSubScalar ReLU Reshape Round SELU
    Sigmoid Sign Softmax Swish Tanh
"""
ONE_TO_ONE = frozenset(_ONE_TO_ONE.split())
# Each value that these write is one that they read, or zero.
SELECTING = ("Identity", "Reshape", "Slice", "Split", "Stack", "Transpose", "Flip", "Unpooling", "MaxPooling", "ReLU")

# AveragePooling's first id always counts the padding. Its second is the only id past level 1 that is ever needed.
OLD_AVERAGE_POOLING, NEW_AVERAGE_POOLING, NEW_AVERAGE_POOLING_LEVEL = 6, 267, 4


class FunctionId(NamedTuple):
    """`stored` is the number of arguments that the file holds: "" for all of them, and "?" if that is not known."""

    type: str
    stored: str

    @property
    def arguments(self) -> list[Argument]:
        arguments = [] if self.stored == "?" else list(spec_of(self.type).arguments.values())
        return arguments[: int(self.stored)] if self.stored.isdigit() else arguments


FUNCTION_IDS = {
    int(entry.partition("/")[0]): FunctionId(function_type, entry.partition("/")[2])
    for function_type, entries in (word.split("=") for word in _IDS.split())
    for entry in entries.split(",")
}
OLDEST_IDS = {entry.type: number for number, entry in reversed(FUNCTION_IDS.items())}
