"""The names of the structures and scores. Importing this module loads no numerical library."""

# In the order of preference among those that predict a target equally well.
STRUCTURES = ("naive-bayes", "chow-liu", "tan", "hill-climb", "ban")
CLASSIFIER_STRUCTURES = ("naive-bayes", "tan", "ban")
SEARCHED_STRUCTURES = ("hill-climb", "ban")
SCORES = ("loo", "bdeu", "bic", "aic")
