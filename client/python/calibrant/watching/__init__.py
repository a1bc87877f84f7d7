"""What watching a job needs in any framework. A front end subclasses `recorder.Recorder`."""
