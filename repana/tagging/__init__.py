"""Predict parts of speech with Stanza, and CCG supertags with repana's own supertagger."""
