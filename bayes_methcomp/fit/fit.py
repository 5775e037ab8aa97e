from bayes_methcomp.fit.estimates import Estimates
class Fit(Estimates): pass
