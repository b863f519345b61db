//! Whole jobs, as a user runs them. They share one binary so that linking stays cheap.
