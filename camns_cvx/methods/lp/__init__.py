"""CAMNS-LP: the sources as the extreme points of a polytope."""
