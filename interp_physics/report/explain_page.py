"""The page that explains one model: answers in words, its accuracy, the verdicts, and the analyses behind them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from interp_physics import files
from interp_physics.analysis.verdict import RULES
from interp_physics.plotting import words
from interp_physics.report.explain_answers import Results, decodable_and_used, opening
from interp_physics.report.explain_topics import ACCURACY, Topic, topics
from interp_physics.report.page import Section, panel, with_interval, write_page
from interp_physics.report.wording import sentences
from interp_physics.worlds.base import World

_COLUMNS = ["concept", "decodable", "above control", "used", "law", "sites", "erasure", "steering", "alignment"]


def _sections(wanted: Sequence[Topic], results: Results) -> list[Section]:
    sections = []
    for topic in wanted:
        shown = [one for one in topic.panels if one.result in results and len(results[one.result].table)]
        if not shown:
            continue
        figures = [panel(results[one.result].plot, size=topic.size, **one.options) for one in shown]
        meanings = [one.meaning(results[one.result]) for one in shown if one.meaning]
        if topic.meaning:
            meanings.append(topic.meaning(results))
        numbers = topic.numbers(results) if topic.numbers else None
        sections.append(Section(topic.title, topic.text, numbers, figures, meaning=sentences(*meanings)))
    return sections


def _notes(title: str, notes: Sequence[str]) -> list[Section]:
    return [Section(title, notes=notes)] if notes else []


def verdict_table(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The answers as text. `sites` counts those that were found, or says whether any was looked for."""
    found = verdicts.sites.map(lambda sites: f"{len(sites)} found").where(verdicts.located == "found", verdicts.located)
    r2 = with_interval(verdicts, "r2").where(verdicts.decodable != "not run", "not run")
    table = verdicts.assign(**{"sites": found, "probe R²": r2})
    return table[[*_COLUMNS, "probe R²"]]


def named_sites(verdicts: pd.DataFrame) -> list[str]:
    return [f"Sites of {row.concept}: {', '.join(row.sites)}" for row in verdicts.itertuples() if row.sites]


def _in_words(verdicts: pd.DataFrame, results: Results) -> pd.DataFrame:
    known = results["location"].site_words if "location" in results else {}
    sites = [tuple(known.get(site, site) for site in found) for found in verdicts.sites]
    return verdicts.assign(concept=verdicts.concept.map(words), sites=sites)


def _site_names(results: Results) -> list[Section]:
    """The way back from the figures' words to the names that `--sites` and hooks take."""
    names = {}
    for result in results.values():
        for site in result.table.get("site", []):
            if result.site_words.get(site, site) != site:
                names[site] = result.site_words[site]
    if not names:
        return []
    table = pd.DataFrame({"on this page": names.values(), "in tables and code": names.keys()})
    text = "A site is a place inside the model. The stream is the running sum that its layers read from and add to."
    return [Section("The sites' names", text, table)]


def write_explain_page(
    folder: Path,
    name: str,
    world: World,
    verdicts: pd.DataFrame,
    results: Results,
    skipped: Mapping[str, str],
    remarks: Sequence[str],
) -> None:
    reasons = [f"{sentences(words(row.concept))}: {row.reason}" for row in verdicts.itertuples()]
    rules = [f"{question.capitalize()}: {rule}" for question, rule in RULES.items()]
    worded = _in_words(verdicts, results)
    sections = [
        *_sections([ACCURACY], results),
        Section(
            "Verdicts",
            "A concept is decodable if a probe can read it out of the model, and used if the predictions depend on it. "
            "A site is a place inside the model.",
            verdict_table(worded),
            notes=[*reasons, *named_sites(worded)],
            meaning=decodable_and_used(verdicts),
        ),
        *_notes("How this model was run", remarks),
        *_sections(topics(world, results), results),
        Section(
            "The verdicts' rules",
            'Each answer needs the whole 95% interval on one side of its threshold; otherwise it is "inconclusive".',
            notes=rules,
        ),
        *_site_names(results),
    ]
    left_out = list(dict.fromkeys(text for result in results.values() for text in result.notes))
    left_out += [f"{sentences(words(key))}: {why}" for key, why in skipped.items()]
    sections += _notes("Not run", left_out)
    tables = {"verdicts": verdicts.assign(sites=verdicts.sites.map(", ".join))}
    tables |= {key.replace(" ", "_"): result.table for key, result in results.items()}
    files.write(folder / "provenance.json", json.dumps({key: r.provenance for key, r in results.items()}, indent=2))
    write_page(folder, f"Inside {name}", opening(verdicts, results), sections, tables)
