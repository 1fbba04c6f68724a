"""The paper's generator, Wan 2.1 VACE, as clips and as streams."""

from reindrive_generator.vace.attention import BlockCausal
from reindrive_generator.vace.checkpoint import write_card
from reindrive_generator.vace.denoiser import Denoiser
from reindrive_generator.vace.generator import Vace
from reindrive_generator.vace.loading import open_vace
from reindrive_generator.vace.options import Card

__all__ = ["BlockCausal", "Card", "Denoiser", "Vace", "open_vace", "write_card"]
