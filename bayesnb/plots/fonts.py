"""Find a font that has Chinese characters."""

from contextlib import suppress

from matplotlib import font_manager

CHINESE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",  # the only name that some versions of matplotlib read from Noto's collection
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "SimHei",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
)


def get_fallback_fonts() -> list[str]:
    """Return a list with the first of CHINESE_FONTS that matplotlib has registered, or an empty list."""
    registered_names = set(font_manager.get_font_names())
    return [name for name in CHINESE_FONTS if name in registered_names][:1]


def register_new_fonts() -> None:
    """Register system fonts that were installed after matplotlib wrote its font cache."""
    registered_paths = {font.fname for font in font_manager.fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - registered_paths):
        with suppress(OSError, RuntimeError, ValueError):  # a corrupt or bitmap font; matplotlib also skips these
            font_manager.fontManager.addfont(path)
