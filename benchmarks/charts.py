"""Draws the README's charts of speed ratios."""

BLUE, ORANGE, GREEN, PURPLE = "#2a7ab0", "#d9822b", "#3a9a5c", "#8a63b8"


def draw(bars, label, path, digits=1):
    """Draws a bar for each name, ratio and colour, from the top down."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 1 + 0.16 * len(bars)), layout="constrained")
    axes, (names, ratios, colours) = figure.subplots(), zip(*reversed(bars))
    axes.bar_label(axes.barh(names, ratios, color=colours), fmt=f"%.{digits}fx", padding=2, size=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel=label, ymargin=0.01)
    axes.tick_params(labelsize=7)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
