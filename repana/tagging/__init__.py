"""Predicting parts of speech with Stanza, and CCG supertags with a tagger of our own."""
