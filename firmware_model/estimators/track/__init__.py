"""`track`: a self-calibrating Kalman filter over asynchronous ranges, designed for real radios."""
