"""Folders in Hugging Face's format, with tiny models that were never trained."""

import tempfile
from functools import cache
from pathlib import Path

import transformers
from chronos import Chronos2Model
from chronos.chronos2.config import Chronos2CoreConfig
from chronos.chronos_bolt import ChronosBoltModelForForecasting
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

import interp_physics as ip
from interp_physics import seeds

_ROOT = tempfile.TemporaryDirectory()
_T5 = {"d_model": 8, "d_ff": 16, "d_kv": 4, "num_heads": 2, "num_layers": 2, "initializer_factor": 1.0}
_PATCHES = {"context_length": 64, "input_patch_size": 4, "input_patch_stride": 4, "use_reg_token": True}
_PATCHES["quantiles"] = [level / 10 for level in range(1, 10)]
_TEXT = {"vocab_size": 420, "hidden_size": 8, "num_hidden_layers": 2, "initializer_range": 0.5}
_TEXT |= {"bos_token_id": 0, "eos_token_id": 0}
_SPLITS = {
    "single digits": r"\d|\s|[^\d\s]",
    "merged digits": r" ?\d+| ?[^\d\s]+|\s",
    "threes, apart from spaces": r"\d{1,3}| ?[^\d\s]+|\s",
}


def tokeniser(habit):
    """With the habits of SmolLM2, GPT-2 and Llama 3; of Llama 2; or of one that merges across spaces."""
    inner = Tokenizer(models.BPE())
    if habit in _SPLITS:
        inner.pre_tokenizer = pre_tokenizers.Split(Regex(_SPLITS[habit]), "isolated")
    if habit == "a start and a space first":
        inner.normalizer = normalizers.Prepend("▁")
        inner.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
        inner.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    text = [f"▁{n},{n}\n {' '.join(str(n))} , {n % 10} ;" for n in range(200)]
    inner.train_from_iterator(text, trainers.BpeTrainer(vocab_size=420, special_tokens=["<s>"], show_progress=False))
    inner.decoder = decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>")


def _bolt():
    settings = _PATCHES | {"prediction_length": 4}
    return ChronosBoltModelForForecasting(
        transformers.T5Config(**_T5, decoder_start_token_id=0, chronos_config=settings)
    )


def _chronos_2():
    settings = _PATCHES | {"output_patch_size": 4, "use_arcsinh": True}
    return Chronos2Model(Chronos2CoreConfig(**_T5, chronos_config=settings))


def _text(family, **options):
    return lambda: transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **_TEXT, **options)
    )


_HEADS = {"num_attention_heads": 2, "max_position_embeddings": 512}
NETWORKS = {
    "bolt": (_bolt, None),
    "chronos-2": (_chronos_2, None),
    "gpt2": (_text("gpt2", **_HEADS), "merged digits"),
    "llama": (_text("llama", **_HEADS, intermediate_size=16, num_key_value_heads=1), "a start and a space first"),
    "mamba": (_text("mamba", state_size=4), "single digits"),
    "neox": (_text("gpt_neox", **_HEADS, intermediate_size=16, rotary_pct=0.5), "threes, apart from spaces"),
}


@cache
def folder(kind):
    build, habit = NETWORKS[kind]
    path = Path(_ROOT.name, kind)
    with seeds.isolated(0):
        build().save_pretrained(path)
    if habit:
        tokeniser(habit).save_pretrained(path)
    return path


def load(kind, world, **options):
    return ip.load(f"hf:{folder(kind)}", world=world, **options)
