"""The target `c`: the TFLite file as source code for firmware that has TFLite Micro."""
