"""What an author may have meant by a faulty tensor. The probe's schema declares it."""

from verifier.probe.schema.meaning import Form, Meaning, MeaningKind, Support

__all__ = ["Form", "Meaning", "MeaningKind", "Support"]
