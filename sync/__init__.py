"""Repository sync: keeps git repositories indexed, so that flows can search them and wait for commits."""
