"""Which spellings in a column of text are the same label.

A column that has a type, such as a category or an Arrow string, is exact. In other text, which
people may have typed, "NA" is a gap and a stray spelling joins the usual one.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyro_cocoiv.data.unreadable import refuse_unreadable
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Indices

GAP_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", ".")
# A spelling is in regular use if it repeats, and has this share of the usual one's rows.
_REGULAR_SHARE = 1 / 3
# Among many slips, a few of a small group's rows can share one by chance.
_BEYOND_CHANCE = 5
_WORD = r"[^\W\d_]{3}"


def is_exact(values: pd.Series) -> bool:
    """Whether the column's type says that its labels are meant as they are written."""
    return isinstance(values.dtype, pd.CategoricalDtype | pd.ArrowDtype)


def as_text(values: pd.Series) -> pd.Series:
    """Each value as a Python string, with its gaps kept."""
    refuse_unreadable(values)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.cat.rename_categories(pd.Index(values.cat.categories, dtype=object))
    if isinstance(values.dtype, pd.StringDtype):
        return values.astype(object)
    return values.astype(object).map(str, na_action="ignore").astype(object)


def normalised(text: pd.Series) -> pd.Series:
    """The values that are present, in lower case and one Unicode form, without outer spaces."""
    lower = text.dropna().astype(str).str.normalize("NFKC").str.strip().str.casefold()
    return lower[~lower.isin(GAP_WORDS)].str.replace("−", "-")


def folded(text: pd.Series) -> pd.Series:
    """What all the spellings of a label share: :func:`normalised`, without a closing full stop."""
    return normalised(text).str.removesuffix(".").astype(object).reindex(text.index)


def trimmed(text: pd.Series) -> pd.Series:
    """Like :func:`folded`, but with its letter case."""
    bare = text.dropna().astype(str).str.normalize("NFKC").str.strip().str.removesuffix(".")
    return bare.astype(object).reindex(text.index).where(folded(text).notna())


def labels(text: pd.Series, exact: bool) -> pd.Series:
    """Each row's label in the table's own commonest spelling, with NaN for gaps.

    Raises
    ------
    InputError
        If two spellings are in regular use, and may or may not be the same label.
    """
    codes, distinct = pd.factorize(text)
    spelt = pd.Series(np.asarray(distinct), dtype=object)
    if exact:
        spelt = spelt.where(spelt.str.strip() != "")
    else:
        rows = np.bincount(codes[codes >= 0], minlength=len(spelt))
        table = pd.DataFrame({"text": spelt.str.strip(), "rows": rows, "label": folded(spelt)})
        if table["label"].dropna().duplicated().any():
            table["cased"] = trimmed(spelt)
            key = "cased" if _case_matters(text.name, table) else "label"
            ranked = table.sort_values(["rows", "text"], ascending=False)
            table["text"] = ranked.groupby(key)["text"].transform("first")
        spelt = table["text"].where(table["label"].notna())
    return pd.Series(np.append(spelt.to_numpy(object), np.nan)[codes], text.index, dtype=object)


def as_category(values: pd.Series) -> pd.Series:
    """A column as a category. Categories are exact, so text is first read as labels."""
    if pd.api.types.infer_dtype(values) in ("string", "mixed", "mixed-integer"):
        exact = is_exact(values)
        values = labels(as_text(values), exact).infer_objects().rename(values.name)
    return values.astype("category")


def in_alphabet(names: Sequence[str]) -> list[str]:
    """Labels in alphabetical order, in which letter case only breaks ties."""
    text = pd.Series(names, dtype=object)
    return [name for _, name in sorted(zip(folded(text).fillna(text), text, strict=True))]


def positions(text: pd.Series, levels: Sequence[str]) -> Indices:
    """Each row's place among known ``levels``: one past the last for a gap, and −1 if unseen.

    A value that is no level as it is written may be another spelling of one. Letter case counts
    only where it tells some of the levels apart.
    """
    codes, distinct = pd.factorize(text)
    spelt, known = pd.Series(np.asarray(distinct), dtype=object), pd.Series(levels, dtype=object)
    found = pd.Index(known).get_indexer(pd.Index(spelt))
    if (found < 0).any():
        key = trimmed if folded(known).dropna().duplicated().any() else folded
        keys, wanted = key(known).dropna().drop_duplicates(keep=False), key(spelt)
        alike = wanted.map(pd.Series(keys.index, keys.to_numpy())).fillna(-1).to_numpy(np.intp)
        found = np.where(found < 0, np.where(wanted.isna(), len(levels), alike), found)
    return np.append(found, len(levels))[codes]


def as_levels(values: pd.Series, levels: Sequence[str]) -> pd.Series:
    """A later table's column in the spellings of a fit's ``levels``. Unseen labels stay."""
    text, known = as_text(values), pd.Series(levels, dtype=object)
    plain = folded(known).nunique() == len(known)
    if (plain or is_exact(values)) and text.dropna().isin(known).all():
        return values
    found = positions(text, levels)
    text = text.where(found < 0, np.append(known.to_numpy(), np.nan)[found])
    return text if plain and not is_exact(values) else text.astype("category")


def _case_matters(name: object, table: pd.DataFrame) -> bool:
    """Whether letter case tells a column's labels apart, as in ids or in aa, Aa and AA."""
    forms = table.groupby(["label", "cased"], as_index=False)["rows"].sum()
    forms = forms.sort_values(["rows", "cased"], ascending=False)
    forms = forms.join(forms.groupby("label").transform("first").add_prefix("usual_"))
    rivals = forms[forms["label"].duplicated()]
    if rivals.empty:
        return False
    odd = rivals["cased"].map(_oddly_cased), rivals["usual_cased"].map(_oddly_cased)
    repeated = (rivals["rows"] > 1) & (rivals["rows"] >= _REGULAR_SHARE * rivals["usual_rows"])
    # A column of one label would say nothing, so its case is what it records.
    regular = repeated | (odd[0] & odd[1]) | (forms["label"].nunique() == 1)
    mostly = 2 * rivals["rows"][regular].sum() > rivals["rows"].sum()
    words = rivals["label"].str.contains(_WORD) & ~odd[0] & ~odd[1]
    if mostly and not words[regular].all():
        return True
    for pair in rivals[repeated & (mostly | (rivals["rows"] >= _BEYOND_CHANCE))].itertuples():
        raise InputError(
            f"Column {name!r} has {pair.usual_cased!r} in {pair.usual_rows:,} rows and "
            f"{pair.cased!r} in {pair.rows:,}, which differ only in letter case. If they are one "
            "label, spell it one way. If they are two, rename one, or give the column as a pandas "
            "category or in a Parquet file."
        )
    return False


def _oddly_cased(label: str) -> bool:
    """Whether a label's capitals fall where no habit of typing puts them, as in "k7Qa"."""
    return label not in (label.lower(), label.upper(), label.title(), label.capitalize())
