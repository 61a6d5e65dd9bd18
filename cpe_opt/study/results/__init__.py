"""What a study shows. Nothing here changes one."""
