"""Multi-head attention with its input and output projections."""

from tenon.core.dtypes import DType
from tenon.core.errors import TenonError
from tenon.core.tensor import Tensor
from tenon.nn import init
from tenon.nn.builtin_module import BuiltinModule, DeviceLike
from tenon.nn.linear import Linear
from tenon.nn.parameter import Parameter
from tenon.ops.multi_head_attention import Attention


class MultiheadAttention(BuiltinModule):
    """Computes scaled dot-product attention in `num_heads` heads, with learned projections.

    The inputs have the shape (length, batch, features), or (batch, length, features) if
    `batch_first` is set, or (length, features) without a batch. `kdim` and `vdim` are the feature
    sizes of the keys and values, if they differ from `embed_dim`.
    """

    # The three input projections are packed into `in_proj_weight` if their widths are equal.
    # Otherwise that is None, and each projection has its own weight.
    in_proj_weight: Parameter | None
    q_proj_weight: Parameter
    k_proj_weight: Parameter
    v_proj_weight: Parameter
    in_proj_bias: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.embed_dim = width = self._check_count("embed_dim", embed_dim, minimum=1)
        self.num_heads = self._check_count("num_heads", num_heads, minimum=1)
        self._check_divisible("num_heads", "embed_dim")
        self.head_dim = width // num_heads
        self.kdim = width if kdim is None else self._check_count("kdim", kdim)
        self.vdim = width if vdim is None else self._check_count("vdim", vdim)
        self.dropout = self._check_probability("dropout", dropout)
        self.add_zero_attn = add_zero_attn
        self.batch_first = batch_first

        is_packed = self.kdim == self.vdim == width
        shapes = {
            "in_proj_weight": (3 * width, width) if is_packed else None,
            "q_proj_weight": None if is_packed else (width, width),
            "k_proj_weight": None if is_packed else (width, self.kdim),
            "v_proj_weight": None if is_packed else (width, self.vdim),
            "in_proj_bias": (3 * width,) if bias else None,
            "bias_k": (1, 1, width) if add_bias_kv else None,
            "bias_v": (1, 1, width) if add_bias_kv else None,
        }
        for name, shape in shapes.items():
            self._add_parameter(name, shape, device, dtype)
        self.out_proj = Linear(width, width, bias, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)
            elif name in ("bias_k", "bias_v"):
                init.xavier_normal_(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output, and the attention weights if `need_weights` is set, else None.

        A boolean mask hides the keys where it is True, and a floating-point mask is added to the
        scores. `is_causal` hides later keys; if an `attn_mask` is also given, it is trusted to be
        causal. A query whose keys are all hidden attends to nothing.
        """
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        packed = self.in_proj_weight
        attention = Attention(
            self.num_heads,
            self.batch_first,
            dropout=self.dropout if self.training else 0.0,
            weights=separate if packed is None else packed,
            bias=self.in_proj_bias,
            bias_k=self.bias_k,
            bias_v=self.bias_v,
            add_zero_attn=self.add_zero_attn,
        )
        try:
            heads, weights = attention(
                query,
                key,
                value,
                key_padding_mask,
                need_weights,
                attn_mask,
                average_attn_weights,
                is_causal,
            )
        except TenonError as error:
            error.op = error.op or "MultiheadAttention"
            raise
        return self.out_proj(heads), weights
