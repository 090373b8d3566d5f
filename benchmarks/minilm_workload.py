"""Builds all-MiniLM-L6-v2 as a SavedModel, with sentences for it: python minilm_workload.py FOLDER

It downloads the pretrained weights from Hugging Face, and needs the packages in constraints-minilm.txt.
"""

import random
import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import tensorflow as tf
from transformers import AutoTokenizer, TFAutoModel

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES, TOKENS = 384, 64
PROSE = re.compile(r"[A-Z][a-z]*(?: [A-Za-z][a-z'-]*,?){5,40}\.")


def save_encoder(path):
    """With the pooling of the model's card, and a dynamic batch and length."""
    module = tf.Module()
    module.bert = TFAutoModel.from_pretrained(NAME, use_safetensors=True)

    @tf.function(
        input_signature=[
            tf.TensorSpec((None, None), tf.int32, name) for name in ("input_ids", "attention_mask")
        ]
    )
    def embed(input_ids, attention_mask):
        tokens = module.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = tf.cast(attention_mask, tf.float32)[..., None]
        mean = tf.reduce_sum(tokens * mask, 1) / tf.maximum(tf.reduce_sum(mask, 1), 1e-9)
        return {"embedding": tf.math.l2_normalize(mean, -1)}

    tf.saved_model.save(module, str(path), signatures=embed)


def save_sentences(path):
    """From the language reference that comes with Python."""
    found = sorted({each for text in topics.values() for each in PROSE.findall(" ".join(text.split()))})
    sentences = random.Random(0).sample(found, SENTENCES)
    tokenize = AutoTokenizer.from_pretrained(NAME)
    rows = tokenize(sentences, padding=True, truncation=True, max_length=TOKENS, return_token_type_ids=False)
    np.savez(path, **{name: np.int32(values) for name, values in rows.items()})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    save_sentences(folder / "sentences.npz")
    save_encoder(folder / "minilm")
