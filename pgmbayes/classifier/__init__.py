"""The scikit-learn face: a weighted pool of networks, or one plain augmented Bayes network."""

from pgmbayes.classifier.estimator import ABNClassifier

__all__ = ["ABNClassifier"]
