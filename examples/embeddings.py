"""Finds the sentence that is nearest in meaning to a question, with MiniLM from Hugging Face.

pip install '.[tokenizers]'
python examples/embeddings.py ["A QUESTION"]
"""

import sys

import numpy as np

from clserve import Client

MODEL = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
SENTENCES = (
    "The kitten is asleep on the sofa.",
    "A rocket stands on its launch pad.",
    "She pours an espresso into a red cup.",
)


def main() -> None:
    question = sys.argv[1] if len(sys.argv) > 1 else "Who is making coffee?"
    with Client.local(models=MODEL) as client:
        asked, *rows = (client.predict("model", text=text).embedding for text in (question, *SENTENCES))
    print(question)
    # Embeddings have a length of 1, so their product is their cosine.
    for cosine, sentence in sorted(zip(np.dot(rows, asked), SENTENCES, strict=True), reverse=True):
        print(f"{cosine:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
