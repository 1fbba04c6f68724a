"""Vehicle completion (paper, 3.1.2): `training.train_completion` makes what `completer.LearnedCompleter` opens."""
