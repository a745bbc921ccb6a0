"""Loading base models, and the assumptions that we make about the internals of transformers' models."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM, GenerationConfig
from transformers.pytorch_utils import Conv1D

from driftchain.common.errors import ChainError, first_line
from driftchain.lm import matmul
from driftchain.lm.loading import end_tokens, load_transformer
from driftchain.lm.products import Part, RoundedHead, Rounding

# In these families the logits are head(hidden state), perhaps capped, and attention is causal, perhaps within a sliding
# window. Falcon3 and SmolLM are Llamas. The tests compare each family with transformers' own loops.
FAST_PATH_FAMILIES = frozenset({"llama", "qwen2", "qwen3", "mistral", "gemma3_text", "gpt2", "gpt_neox"})
PROJECTIONS = (torch.nn.Linear, Conv1D)
UNLIMITED = 1 << 30  # The context length of a model whose config states none.

Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]
"""An attention function: (layer, query, key, value, scale) -> output. Tensors are [rows, heads, tokens, head size]."""

Eos = int | Sequence[int] | None
"""What ends a sampled sequence: a token, or any of several. None bars the network's `end_ids`, so nothing does."""


def stop_ids(eos: Eos) -> list[int]:
    """Return the tokens that end a sequence, as a list."""
    return [eos] if isinstance(eos, int) else list(eos or ())


def _call_attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: Attend, **options: Any
) -> tuple[Tensor, None]:
    """Adapt transformers' attention interface to the `attend` function that `Network.hidden_states` was given."""
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return attend(module.layer_idx, query, key, value, scale).transpose(1, 2), None


AttentionInterface.register("driftchain", _call_attend)


@contextmanager
def no_cudnn_attention() -> Iterator[None]:
    """Turn off cuDNN's attention, which PyTorch prefers on Hopper and later GPUs.

    cuDNN makes a new plan for each shape, and has been reported to make a model repeat words (pytorch#193893). The
    backward pass follows the forward pass's choice of kernel, so only the forward pass needs this context.
    """
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


class Block(NamedTuple):
    """One layer's attention, or its MLP."""

    module: Any
    part: Part
    projection_names: tuple[str, ...]  # The attributes of `module` that are linear layers.


@dataclass(frozen=True)
class Network:
    """A transformers causal language model, whose body and output head the fast path can run separately."""

    model: Any
    end_ids: tuple[int, ...] = ()  # The end tokens of the model and of its tokenizer.
    # The results of self-checks, by purpose. They stay with the model, which a sweep's worker keeps between chains.
    self_checks: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    rounding: Rounding = field(default_factory=Rounding, compare=False, repr=False)  # For dtype=mixed.

    @cached_property
    def originals(self) -> dict[Tensor, Tensor]:
        """Each parameter's pretrained values, in main memory. A parameter on the CPU shares its storage with them."""
        return {parameter: parameter.data.cpu() for parameter in self.model.parameters()}

    def is_original(self, parameter: torch.Tensor) -> bool:
        """Tell whether writing to a parameter would overwrite its pretrained values."""
        return parameter.is_cpu and parameter.data_ptr() == self.originals[parameter].data_ptr()

    def move_to(self, device: torch.device) -> None:
        """Put the model on a device. Leaving a GPU copies no weights, because the originals are in main memory."""
        for parameter, original in self.originals.items():
            if device.type == "cpu" and not parameter.is_cpu:
                parameter.data = original
        self.model.to(device)

    @property
    def device(self) -> torch.device:
        return torch.device(self.model.device)

    @cached_property
    def config(self) -> Any:
        """The model's config, or in a multimodal model that of its text decoder."""
        return self.model.config.get_text_config(decoder=True)

    @cached_property
    def context_length(self) -> int:
        """The most tokens that one sequence may have."""
        stated = (getattr(self.config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
        return next((length for length in stated if length and length > 0), UNLIMITED)

    def room_after(self, prompt: Sequence[int], max_new_tokens: int) -> int:
        """Return how many tokens may be sampled after a prompt."""
        return min(max_new_tokens, self.context_length - len(prompt))

    @cached_property
    def windows(self) -> tuple[int, ...]:
        """For each layer of a fast-path model, how many tokens a token attends to, itself included, or UNLIMITED."""
        config = self.model.config
        window = getattr(config, "sliding_window", None) or UNLIMITED
        if config.model_type == "mistral":
            return (window,) * config.num_hidden_layers
        if config.model_type in ("qwen2", "qwen3", "gemma3_text"):
            return tuple(window if kind == "sliding_attention" else UNLIMITED for kind in config.layer_types)
        return (UNLIMITED,) * config.num_hidden_layers

    def attention_masks(self, query_positions: Tensor, key_positions: Tensor) -> dict[int, Tensor]:
        """Return, for each size in `windows`, which keys each query may attend to: [..., queries, keys]."""
        last = query_positions[..., None]
        return {window: (key_positions <= last) & (key_positions > last - window) for window in set(self.windows)}

    @property
    def head(self) -> Tensor:
        """The weight of the output layer, [vocabulary, width]. The fast path's families have no bias there."""
        weight: Tensor = self.model.get_output_embeddings().weight
        return weight

    @property
    def rounded_head(self) -> RoundedHead | None:
        """The head in bfloat16, if dtype=mixed rounds it and it is not being trained."""
        if "head" not in self.rounding.parts or self.head.requires_grad:
            return None
        is_tuned = not self.is_original(self.head)
        return self.rounding.keep("head", is_tuned, lambda: RoundedHead(self.head.data, is_tuned))

    @property
    def logit_cap(self) -> float | None:
        """The soft cap on the logits, which a Gemma may have."""
        return getattr(self.model.config, "final_logit_softcapping", None)

    def capped(self, logits: Tensor) -> Tensor:
        """Return the logits that the model gives, from the product of hidden states and `head`."""
        cap = self.logit_cap
        return logits if cap is None else (logits / cap).tanh() * cap

    @property
    def has_fast_path(self) -> bool:
        """Whether the fast path supports this architecture."""
        config = self.model.config
        if config.model_type not in FAST_PATH_FAMILIES or getattr(config, "use_bidirectional_attention", False):
            return False
        rope = getattr(config, "rope_parameters", None) or {}
        ropes = [rope, *(each for each in rope.values() if isinstance(each, dict))]  # Gemma 3 has one for each window.
        # These rotary embeddings depend on the longest position in a batch, so our batches would change the results.
        return all(each.get("rope_type") not in ("dynamic", "longrope") for each in ropes)

    @property
    def head_dim(self) -> int:
        """The width of one attention head."""
        config = self.config
        return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)

    @property
    def kv_bytes_per_token(self) -> int:
        """The size of one token's keys and values, over all layers."""
        config = self.config
        if not getattr(config, "num_attention_heads", None):  # A recurrent model's state does not grow.
            return 0
        kv_heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        return int(2 * config.num_hidden_layers * kv_heads * self.head_dim * self.model.dtype.itemsize)

    @property
    def activation_bytes_per_token(self) -> int:
        """An estimate of what training keeps of one token for the backward pass."""
        config = self.config
        mlp_width = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
        if isinstance(mlp_width, list):  # One for each layer.
            mlp_width = max(mlp_width)
        return int(config.num_hidden_layers * (10 * config.hidden_size + 4 * mlp_width) * self.model.dtype.itemsize)

    @property
    def weight_bytes(self) -> int:
        return sum(parameter.nbytes for parameter in self.model.parameters())

    @property
    def is_large(self) -> bool:
        """Whether further copies of the weights would take too much memory."""
        return self.weight_bytes > matmul.LARGE_MODEL_BYTES

    @cached_property
    def blocks(self) -> list[Block]:
        """The attention and the MLP of each layer of a fast-path model, with or without an adapter."""
        parts: dict[str, Part] = {"self_attn": "attention", "attn": "attention", "attention": "attention", "mlp": "mlp"}
        blocks = []
        for path, module in self.model.base_model.named_modules():
            if part := parts.get(path.rpartition(".")[2]):
                children = module.named_children()
                names = [
                    name for name, child in children if isinstance(getattr(child, "base_layer", child), PROJECTIONS)
                ]
                blocks.append(Block(module, part, tuple(names)))
        return blocks

    def projections(self) -> list[Any]:
        """Return the linear layers of the body, which are those of attention and of the MLPs."""
        return [module for module in self.model.base_model.modules() if isinstance(module, PROJECTIONS)]

    def rms_norms(self) -> Iterator[tuple[Any, Tensor, float]]:
        """Yield each layer that computes gain · x / √(mean x² + epsilon), with its gain and epsilon."""
        for module in self._norms:
            kind = type(module).__name__
            if kind in ("LlamaRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm", "MistralRMSNorm"):
                yield module, module.weight, module.variance_epsilon
            elif kind == "Gemma3RMSNorm":
                yield module, 1 + module.weight, module.eps

    @cached_property
    def _norms(self) -> list[Any]:
        return [module for module in self.model.modules() if type(module).__name__.endswith("RMSNorm")]

    @no_cudnn_attention()
    def forward(self, **inputs: Tensor) -> Any:
        """Run the whole model as transformers does, with no cache."""
        return self.model(**inputs, use_cache=False)

    @no_cudnn_attention()
    def hidden_states(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """Run the body on [rows, tokens] with `attend` in place of its attention, and return its last hidden states.

        This is the one place where the fast path enters transformers. `attend` handles the mask and the KV cache, so we
        never use transformers' cache classes, which change from release to release.
        """
        config = self.model.config
        previous = config._attn_implementation
        config._attn_implementation = "driftchain"
        try:
            output = self.model.base_model(input_ids=tokens, position_ids=positions, use_cache=False, attend=attend)
        finally:
            config._attn_implementation = previous
        hidden: Tensor = output.last_hidden_state
        return hidden


def weight_and_bias(projection: Any) -> tuple[Tensor, Tensor | None]:
    """Return a linear layer's weight [outputs, inputs] and its bias. GPT-2 stores its weights transposed."""
    weight = projection.weight.T if isinstance(projection, Conv1D) else projection.weight
    return weight, projection.bias


def is_bfloat16_gpu(device: torch.device) -> bool:
    """Tell whether a device is a GPU with bfloat16 arithmetic, which means Ampere or later."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def pick_dtype(wanted: str, device: torch.device, folder: Path) -> torch.dtype:
    """Return the dtype that the setting `dtype=wanted` means for the model in `folder` on this device."""
    if wanted != "auto":
        return torch.bfloat16 if wanted == "bfloat16" else torch.float32  # dtype=mixed keeps float32 weights.
    # Where bfloat16 is emulated, it is several times slower than float32.
    if not is_bfloat16_gpu(device):
        return torch.float32
    # A model that was trained in float16, such as Pythia, relies on the three bits of precision that bfloat16 lacks.
    if AutoConfig.from_pretrained(folder, trust_remote_code=False).dtype == torch.float16:
        return torch.float32
    return torch.bfloat16


def load(name: str, folder: Path, dtype: str, device: torch.device) -> tuple[Network, Any]:
    """Return the model in `folder`, frozen and on the CPU, and its tokenizer. `device` only decides the dtype."""
    try:
        model, tokenizer = load_transformer("CausalLM", str(folder), "cpu", pick_dtype(dtype, device, folder))
        model = _without_vision(model)
    except Exception as error:  # transformers, safetensors and tokenizers each raise their own kinds.
        raise _cannot_load(name, error) from error
    if tokenizer.eos_token_id is None:
        raise ChainError(f"The tokenizer of {name} has no end token, so its posts could not end. Check model.names.")
    # A checkpoint's own sampling settings must never reach `generate`.
    model.generation_config = GenerationConfig(eos_token_id=model.generation_config.eos_token_id)
    # A saved adapter names its base model by `name_or_path`. For a hub model that must be its id, not its cache folder.
    # For a local model it must be an absolute path.
    is_local = Path(name).expanduser() == folder
    model.name_or_path = str(folder.resolve()) if is_local else name
    return Network(model.requires_grad_(False), tuple(end_tokens(model, tokenizer))), tokenizer


def load_shapes(name: str, folder: Path, dtype: str, device: torch.device) -> Network:
    """Return the model that `load` would, but on the meta device, so that it has shapes and no weights."""
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        torch_dtype = pick_dtype(dtype, device, folder)
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, dtype=torch_dtype, trust_remote_code=False)
        return Network(_without_vision(model))
    except Exception as error:
        raise _cannot_load(name, error) from error


def _without_vision(model: Any) -> Any:
    """Return the text model inside a multimodal Gemma 3, with the same weights. Any other model is returned whole."""
    if model.config.model_type != "gemma3":
        return model
    body = model.model.language_model
    with torch.device("meta"):
        text_model = AutoModelForCausalLM.from_config(body.config, dtype=model.dtype)
    text_model.model, text_model.lm_head = body, model.lm_head
    text_model.generation_config = model.generation_config
    return text_model.eval()


def _cannot_load(name: str, error: Exception) -> ChainError:
    return ChainError(f"Cannot load {name} as a causal language model: {first_line(error)}. Check model.names.")
