"""Pull, build and inspect images, with Apptainer or Singularity."""
