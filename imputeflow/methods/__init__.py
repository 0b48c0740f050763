"""The imputation methods. They work on float64 arrays, and most implement `base.Model`."""
