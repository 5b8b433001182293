"""Sizes beyond which input is refused. docs/limits.md lists them for users."""

SPEC_CHARACTERS = 1_000_000
SPEC_WORDS = 100_000  # names, numbers and signs, with ranges of names written out
NAME_CHARACTERS = 300
NESTING = 60  # brackets and operators within one another, features included
NAMES = 10_000  # in one range such as lab{1..35}
TIMES = 5_000
TIMELINE_VALUES = 50_000  # variables times the times at which they happen
REGIMES = 1_000
RULES = 200_000  # regimes times decisions times times
FIT_COLUMNS = 5_000
ALL_TERMS = 1_000_000  # over all of a study's fits
COMPILE_STEPS = 1_000_000  # about one for each name, number and operator, at each time and in each regime and variant
OPERATIONS = 2_000_000  # with features and windows written out at every time
ERRORS = 100  # reported in one run
SPLINE_DEGREE = 20
BRANCHES = 64  # the ways in which one rule's draws can fall
DECISION_LEVELS = 50
IMPUTED_LEVELS = 50
SUBGROUPS = 100
LEVELS = 1_000  # of a category in a fit
LEVELS_ALWAYS_ALLOWED = 50  # a category with more must average two people a level
YEARS = 1_000  # in a span of time, and in all of a clock's periods
ENSEMBLE_MEMBERS = 100  # at every depth
WRITTEN_OUT_PEOPLE = 5_000_000  # whom `frequency` rows stand for, where each needs a row
RESULT_INDEX_BYTES = 100_000_000  # of a saved result's `result.json`
MAGNITUDE = 1e100  # of a number in the data; its inverse bounds a variable's largest value from below
