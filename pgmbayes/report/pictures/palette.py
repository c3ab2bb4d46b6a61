"""The colours. Blue against amber or red stays distinct under the common colour blindnesses."""

from matplotlib.colors import LinearSegmentedColormap

INK, GREY, RULE, FAINT = "#1f2933", "#626d7a", "#c3cad2", "#edf0f3"
BLUE, SKY, MIST = "#0b66a3", "#9cc7e6", "#e4eff8"
AMBER, SAND, CREAM = "#d98e04", "#f3c877", "#fdf1d6"
RED = "#c4470b"
"""For failures only, which also get a mark or a word of their own."""

CHAINS = (BLUE, AMBER, "#009e73", "#cc79a7", GREY, SKY)
SHADES = LinearSegmentedColormap.from_list("shades", ["#f6f9fc", SKY, BLUE, "#08456f"])
