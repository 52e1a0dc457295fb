"""Generate text with distilgpt2, its `torch.cat` calls routed through the library.

Each step appends a token's keys and values to every layer's cache, by a concat, and then
once more in a paged cache, written by scatter and read by gather. The results are the same.
Needs `torch` and `transformers`, and downloads the model (350 MB).
"""

import argparse
import logging
from unittest import mock

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.cache_utils import Cache, DynamicLayer

from memory import Memory, MemoryDesc
from primitives import GatherDesc, ScatterDesc
from primitives.integrations.torch import cat

PROMPT = (
    "The lighthouse had stood empty for eleven years when the ferry brought a new keeper to the "
    "island. She climbed the stairs on her first night, and at the top she found"
)


class Executions(logging.Handler):
    """Counts what the library reports to have run."""

    count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.count += getattr(record, "event", None) == "execute"


class PagedLayer(DynamicLayer):
    """One layer's keys and values, in pages of 16 tokens that lie anywhere in a pool."""

    def __init__(self, texts: int, positions: int, heads: int, features: int) -> None:
        super().__init__()
        pages = np.random.default_rng(0).permutation(texts * -(-positions // 16)).reshape(texts, -1)
        self.slots, self.length = (16 * pages[..., None] + np.arange(16)).reshape(texts, -1), 0
        dims, indices = (self.slots.size, heads, features), MemoryDesc((self.slots.size,), "s64")
        pool, tokens = MemoryDesc(dims, "f32", f"AbC16a{features}c"), MemoryDesc(dims, "f32")
        self.pools = Memory(pool), Memory(pool)
        self.write = ScatterDesc(tokens, indices, 0, pool).init(runtime_dims=[0]).build()
        self.read = GatherDesc(pool, indices, 0, tokens).init(runtime_dims=[0]).build()

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *_: object, **__: object
    ) -> tuple[torch.Tensor, ...]:
        (texts, heads, count, features), results = keys.shape, []
        new, self.length = self.slots[:, self.length :][:, :count].ravel(), self.length + count
        for pool, x in zip(self.pools, (keys, values), strict=True):
            self.write.execute(
                [x.transpose(1, 2).reshape(-1, heads, features).contiguous(), new], pool
            )
            past = torch.from_dlpack(
                self.read.execute([pool, self.slots[:, : self.length].ravel()])
            )
            results.append(past.reshape(texts, -1, heads, features).transpose(1, 2).contiguous())
        return tuple(results)

    def get_seq_length(self) -> int:
        return self.length


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=24, help="how many to generate")
    parser.add_argument("--samples", type=int, default=8, help="how many texts, in one batch")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model)

    def generate(cache: Cache | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        torch.manual_seed(0)
        result = model.generate(
            **tokenizer(args.prompt, return_tensors="pt"),
            past_key_values=cache,
            do_sample=True,
            max_new_tokens=args.tokens,
            num_return_sequences=args.samples,
            pad_token_id=tokenizer.eos_token_id,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return result.sequences, torch.stack(result.logits)

    _, expected = generate()

    executions, logger = Executions(), logging.getLogger("primitives")
    logger.addHandler(executions)
    logger.setLevel(logging.DEBUG)
    with mock.patch("torch.cat", cat):
        sequences, logits = generate()

    for text in tokenizer.batch_decode(sequences[:3], skip_special_tokens=True):
        print(f"...{text.removeprefix(args.prompt)!r}")
    print(f"the library ran {executions.count} concats, and left the small ones to PyTorch")
    if not torch.equal(logits.view(torch.uint8), expected.view(torch.uint8)):
        raise SystemExit("the logits differ from those with torch.cat")
    print(f"all {logits.numel():,} logits equal those with torch.cat, to the bit")

    logger.setLevel(logging.INFO)
    config = model.config
    sizes = args.samples, sequences.shape[1], config.n_head, config.n_embd // config.n_head
    paged, _ = generate(Cache(layers=[PagedLayer(*sizes) for _ in range(config.n_layer)]))
    if not torch.equal(paged, sequences):
        raise SystemExit("the tokens differ with a paged cache")
    print(f"all {paged.numel():,} tokens are the same with a paged cache")


if __name__ == "__main__":
    main()
