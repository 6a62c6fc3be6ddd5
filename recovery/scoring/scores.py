"""The scores of a single fit, and their names."""

#: The subject that is scored, the measure, and its value in one fit.
Score = tuple[str, str, float]
#: The subject of the scores that cover all classes.
ALL_CLASSES = "classes"
#: The confusion matrix's column for units whose predicted class matches no true class.
UNMATCHED_CLASS = "(other)"
#: For a parameter with draws: how many are below its truth, how many equal it, and their total.
RANK_SCORES = ("draws_below_truth", "draws_at_truth", "draw_count")


def format_confusion_name(true_label: str, predicted_label: str) -> str:
    return f"class={true_label} as {predicted_label}"
