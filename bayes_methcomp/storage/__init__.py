"""Fits as ArviZ trees and as files."""
