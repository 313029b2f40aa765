services:
  main:
    depends_on: [db]
  db:
    image: IMAGE
    command: redis-server --protected-mode no
