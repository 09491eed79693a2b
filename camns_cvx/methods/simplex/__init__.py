"""Simplices around inexact data: the largest with soft faces, and that of the purest samples."""
