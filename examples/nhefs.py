"""Quitting smoking and weight gain, as in Hernán and Robins, Causal Inference: What If, chapters 12 and 13.

The book gives 3.50 kg by inverse probability weighting, and 3.52 kg by standardisation.
The data are the NHEFS, from the US National Center for Health Statistics: `pip install causaldata`.
"""

from causaldata import nhefs

import ltdsl

study = ltdsl.compile("""
study "Quitting smoking and weight gain, 1971 to 1982"

baseline sex: category, race: category, education: category, exercise: category, active: category,
         age, smokeintensity, smokeyrs, wt71
decide  qsmk
censor  unweighed when missing(wt82_71)
outcome wt82_71: continuous

model qsmk      ~ baseline + I(age^2) + I(smokeintensity^2) + I(smokeyrs^2) + I(wt71^2)
model unweighed ~ baseline + I(age^2) + I(smokeintensity^2) + I(smokeyrs^2) + I(wt71^2) + qsmk
model wt82_71   ~ baseline + I(age^2) + I(smokeintensity^2) + I(smokeyrs^2) + I(wt71^2) + qsmk
                + qsmk:smokeintensity

regime quit:  qsmk = 1
regime smoke: qsmk = 0
estimate quit vs smoke

set methods = tmle, ipw, gcomp
set truncate = 0
set prior = none  # as in the book
""")
result = study.run(nhefs.load_pandas().data)
print(result)
