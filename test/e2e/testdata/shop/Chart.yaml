apiVersion: v2
name: shop
description: A database and a web front end
version: 0.1.0
