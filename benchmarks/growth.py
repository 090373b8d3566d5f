"""How the work grows with the graph, and the memory that casting a large model takes: growth.py [graphs|memory]"""

import gc
import sys
import tempfile
import time
from pathlib import Path

from growth_models import BLOCKS, write_blocks
from harness import row, table
from growth_memory import cast_memory

import slowpath
from slowpath.formats.recognise import read_model
from slowpath.results.errors import Refusal
from slowpath.rewrites.rewrite import OpRewrite
from slowpath.rules import RULES
