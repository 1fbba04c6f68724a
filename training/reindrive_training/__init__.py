"""Training the generator, its reward and the vehicle completer, and the models that judge frames."""
