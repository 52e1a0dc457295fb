"""Generate text with distilgpt2, its `torch.cat` calls routed through the library.

Each step appends a token's keys and values to every layer's cache, by a concat. The logits come
out equal to the bit. Needs `torch` and `transformers`, and downloads the model (350 MB).
"""

import argparse
import logging
from unittest import mock

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=24, help="how many to generate")
    parser.add_argument("--samples", type=int, default=8, help="how many texts, in one batch")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model)

    def generate() -> tuple[torch.Tensor, torch.Tensor]:
        torch.manual_seed(0)
        result = model.generate(
            **tokenizer(args.prompt, return_tensors="pt"),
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


if __name__ == "__main__":
    main()
