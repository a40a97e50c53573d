"""scikit-learn estimators. Import them from ``stablecvx`` itself."""
