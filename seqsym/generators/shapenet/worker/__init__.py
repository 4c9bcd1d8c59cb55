"""What runs beside Kubric and Blender. It imports nothing else of seqsym, which is not there."""
