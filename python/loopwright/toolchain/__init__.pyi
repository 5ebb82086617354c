from .builder import build as build
from .builder import ensure_bundle as ensure_bundle
from .flashing import flash as flash
from .image import Image as Image
from .tools import check_tools as check_tools
from .tools import install_missing as install_missing
