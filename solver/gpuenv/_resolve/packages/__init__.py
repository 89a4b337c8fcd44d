"""Choosing the releases of the packages beside the frameworks. Start reading at `survey.survey`."""
