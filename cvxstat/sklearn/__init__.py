"""scikit-learn estimators, for pipelines and searches. They need scikit-learn."""

from cvxstat.core.arguments import require_extra

require_extra("sklearn", "scikit-learn", "cvxstat.sklearn")

from cvxstat.sklearn.classifier import Classifier  # noqa: E402
from cvxstat.sklearn.precision import Covariance  # noqa: E402
from cvxstat.sklearn.regressor import Regressor  # noqa: E402

__all__ = ["Classifier", "Covariance", "Regressor"]
